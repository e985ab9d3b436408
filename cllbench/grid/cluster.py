"""Jobs on Dask: a local cluster on loopback, or the user's own."""

import asyncio
import logging
import os
import signal
import threading
import time
import uuid
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from multiprocessing import resource_tracker
from pathlib import Path
from typing import Any

import torch
from distributed import Client, KilledWorker, LocalCluster, Security, WorkerPlugin, get_worker, rpc, wait

from cllbench.data.datasets.sources import Source
from cllbench.devices import hardware_name, resolve_device
from cllbench.errors import InputError, describe
from cllbench.grid.config import RunConfig
from cllbench.grid.jobs import Job
from cllbench.grid.sizing import Capacity, capacity_of
from cllbench.grid.worker import BrokenDeviceError, JobResult, Progress, Worker
from cllbench.messages import say
from cllbench.methods.plugins import PluginFile, restore_built_in_methods, run_plugins
from cllbench.training.callbacks import EpochReport
from cllbench.version import VERSION

_CONNECT_SECONDS = 5
_JOBS_PER_WORKER = 2
# A queue such as SLURM starts its workers one by one, so stacks are cut for at least this many.
_EXPECTED_WORKERS = 8
_POLL_SECONDS = 1
# A nanny replaces a worker sooner than this.
_POLLS_WITHOUT_WORKERS = 5
_LOOPBACK = "127.0.0.1"
# Torch's generators and the registries belong to the process, so a worker runs one job at a time.
_ONE_JOB = threading.Lock()
_DEVICE_IS_BROKEN = threading.Event()


@dataclass
class _Study(WorkerPlugin):
    """What every job needs. The scheduler hands it once to each worker, also to one that joins later."""

    config: RunConfig
    sources: Mapping[str, Source]
    plugins: Sequence[PluginFile]
    # The next three are for local workers only.
    checkpoints: Path | None = None
    devices: Sequence[str] = ()
    threads: int | None = None
    name: str = field(default_factory=lambda: f"cllbench-{uuid.uuid4().hex}")
    _worker: Worker | None = None

    def worker(self, host: Any) -> Worker:
        if self.threads:
            torch.set_num_threads(self.threads)
        if self._worker is None:
            device = resolve_device(self.devices[host.name] if self.devices else self.config.device)
            self._worker = Worker(self.sources, device, self.config.deterministic, self.checkpoints)
        return self._worker


def _describe_worker(name: str, dask_worker: Any) -> tuple[Capacity, str, str] | str:
    """Return a worker's capacity, hardware and version of cllbench, or else why it cannot work."""
    study = dask_worker.plugins[name]
    try:
        device = study.worker(dask_worker).device
    except InputError as error:
        return str(error)
    limit = study.config.max_memory
    if limit is None and device.type == "cpu":
        limit = dask_worker.memory_manager.memory_limit
    sharers = max(1, study.devices.count("cpu"))
    return capacity_of(device, limit, sharers), hardware_name(device), VERSION


def _run_job(name: str, job: Job) -> tuple[JobResult, list[float | EpochReport]]:
    """Return the job's result, and all that it told of its progress."""
    host, told = get_worker(), list[float | EpochReport]()
    study = host.plugins[name]
    assert isinstance(study, _Study)
    with _ONE_JOB:
        try:
            # Again for each job: another command on this cluster may use the same names.
            restore_built_in_methods()
            run_plugins(study.plugins)
            worker = study.worker(host)
        except InputError as error:
            return JobResult.failed(job, f"on a worker, {error}"), []
        if _DEVICE_IS_BROKEN.is_set():
            # Only a new process gets a working device. The last job's error needs a moment to leave first.
            time.sleep(1)
            os._exit(1)
        try:
            return worker.run(job, told.append), told
        except BrokenDeviceError:
            _DEVICE_IS_BROKEN.set()
            raise


class Cluster:
    def __init__(self, client: Client, name: str, may_grow: bool) -> None:
        """A cluster that `may_grow` is the user's. It keeps no checkpoints, so its jobs can be cut freely."""
        self._client, self._name, self._may_grow = client, name, may_grow
        if not client.nthreads():
            say("waiting for a worker to join the scheduler")
            client.wait_for_workers(1)
        answers = list(client.run(_describe_worker, name).values())
        if refusal := next((answer for answer in answers if isinstance(answer, str)), None):
            raise InputError(f"on a worker, {refusal}")
        capacities, hardware, versions = zip(*answers, strict=True)
        if others := set(versions) - {VERSION}:
            raise InputError(f"a worker has cllbench {min(others)}, but this is {VERSION}")
        self.capacity = Capacity(
            min(capacity.memory for capacity in capacities),
            all(capacity.is_gpu for capacity in capacities),
            max(len(capacities), _EXPECTED_WORKERS if may_grow else 1),
        )
        self.hardware = "; ".join(f"{count} x {kind}" for kind, count in Counter(hardware).items())

    def run(self, jobs: Sequence[Job], progress: Progress) -> Iterator[tuple[Job, JobResult]]:
        # The longest first, so that none is left running alone at the end.
        suspects: list[Job] = []
        for job, result in self._results(sorted(jobs, key=lambda job: -job.work), progress, alone=False):
            if result is None:
                suspects.append(job)
            else:
                yield job, result
        # Dask blames every job that a dying worker held. Only one that also kills when alone has failed.
        for job, result in self._results(suspects, progress, alone=True):
            yield job, result or JobResult.failed(job, "each worker that ran it died")

    def _results(
        self, jobs: Sequence[Job], progress: Progress, *, alone: bool
    ) -> Iterator[tuple[Job, JobResult | None]]:
        """Yield each job with its result, which is None if its workers kept dying."""
        waiting, running, idle_polls = deque(jobs), dict[Any, Job](), 0
        while waiting or running:
            workers = len(self._client.nthreads())
            idle_polls = 0 if workers else idle_polls + 1
            if idle_polls == _POLLS_WITHOUT_WORKERS:
                say("no worker remains; waiting for one to join. Ctrl-C stops, and finished work is kept")
            if self._may_grow and not alone:
                halve_until(waiting, workers - len(running))
            while waiting and len(running) < (1 if alone else _JOBS_PER_WORKER * max(1, workers)):
                job = waiting.popleft()
                future = self._client.submit(_run_job, self._name, job, pure=False, priority=len(waiting))
                running[future] = job
            with suppress(TimeoutError), self._client.as_current():
                wait(list(running), _POLL_SECONDS, return_when="FIRST_COMPLETED")
            for future in [future for future in running if future.done()]:
                job = running.pop(future)
                try:
                    result, told = future.result()
                    for message in told:
                        progress(message)
                except KilledWorker:
                    result = None
                except BrokenDeviceError as error:
                    note = f"a worker is stopped, as its GPU no longer answers after {error}"
                    result = JobResult.failed(job, str(error))._replace(notes=(note,))
                future.release()
                yield job, result


def halve_until(waiting: deque[Job], count: int) -> None:
    """Halve the largest waiting jobs until there are `count`, so that workers who join late get work."""
    while len(waiting) < count and (divisible := [job for job in waiting if len(job.setups) > 1]):
        largest = max(divisible, key=lambda job: job.work)
        waiting.remove(largest)
        waiting.extendleft(largest.halves())


@contextmanager
def open_cluster(
    config: RunConfig, sources: Mapping[str, Source], plugins: Sequence[PluginFile], checkpoints: Path
) -> Iterator[Cluster]:
    with ExitStack() as stack:
        study = _Study(config, sources, plugins)
        # Dask logs a traceback for each connection that a kill or a Ctrl-C cuts; our own message says enough.
        logger = logging.getLogger("distributed")
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL)
        if config.scheduler:
            client = stack.enter_context(_connect(config.scheduler))
        else:
            study.devices, study.checkpoints = local_devices(config), checkpoints.resolve()
            study.threads = max(1, torch.get_num_threads() // len(study.devices))
            with _deaf_to_ctrl_c():
                local = stack.enter_context(_local_cluster(len(study.devices)))
            client = stack.enter_context(Client(local, set_as_default=False))
        try:
            try:
                client.register_plugin(study)
            except ImportError as error:
                raise InputError(f"the scheduler and its workers need cllbench installed: {error}") from None
            yield Cluster(client, study.name, may_grow=bool(config.scheduler))
        except (CancelledError, OSError) as error:
            raise InputError(f"lost the scheduler ({describe(error)}); finished work is kept") from None
        finally:
            if config.scheduler and client.status == "running":
                with suppress(OSError, ValueError):
                    client.unregister_worker_plugin(study.name)


@contextmanager
def _deaf_to_ctrl_c() -> Iterator[None]:
    """Threads and processes started here never get the signal, which the command alone answers."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    resource_tracker.ensure_running()  # it would lift the mask when it starts
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def local_devices(config: RunConfig) -> list[str]:
    """Return the device of each local worker. Two on one GPU would only take turns."""
    device, count = resolve_device(config.device), config.workers or 1
    if device.type == "cpu":
        return ["cpu"] * count
    gpus = [str(device)] if ":" in config.device else [f"cuda:{i}" for i in range(torch.cuda.device_count())]
    if count > len(gpus):
        say(f"starting {len(gpus)} workers, one for each GPU")
    return gpus[:count]


def _connect(address: str) -> Client:
    async def greet() -> None:
        async with rpc(address, connection_args=Security().get_connection_args("client")) as scheduler:
            await scheduler.identity()

    try:
        # Dask's own timeout does not cover a port that accepts and then stays silent.
        # The greeting gets a thread, since this one may be running an event loop, as in Jupyter.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(asyncio.run, asyncio.wait_for(greet(), _CONNECT_SECONDS)).result()
        return Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        cause = "it does not answer" if isinstance(error, TimeoutError) else describe(error)
        raise InputError(f"cannot reach the scheduler at {address}: {cause}") from None


def _local_cluster(workers: int) -> LocalCluster:
    # Dask's HTTP servers listen on every interface unless each is given an address.
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host=_LOOPBACK,
        dashboard_address=f"{_LOOPBACK}:0",
        worker_dashboard_address=f"{_LOOPBACK}:0",
        scheduler_kwargs={"dashboard": False},
        memory_limit=0,
        silence_logs=logging.CRITICAL,
    )
