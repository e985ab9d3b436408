"""Jobs on Dask: a local cluster on loopback, or the user's own."""

import asyncio
import logging
import threading
import uuid
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from distributed import (
    Client,
    KilledWorker,
    LocalCluster,
    Security,
    WorkerPlugin,
    as_completed,
    get_worker,
    rpc,
)

from cllbench.data.sources import Source
from cllbench.devices import hardware_name, resolve_device
from cllbench.errors import InputError, describe
from cllbench.grid.config import RunConfig
from cllbench.grid.jobs import Job
from cllbench.grid.sizing import Capacity, capacity_of
from cllbench.grid.worker import Progress, Worker, failed
from cllbench.messages import say
from cllbench.plugins import PluginFile, run_plugins
from cllbench.study.store import Record

_CONNECT_SECONDS = 5
_JOBS_IN_FLIGHT = 2_000
_LOOPBACK = "127.0.0.1"
# Torch's generators and the registries belong to the process, so a worker runs one job at a time.
_ONE_JOB = threading.Lock()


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
    study = dask_worker.plugins[name]
    try:
        device = study.worker(dask_worker).device
    except InputError as error:
        return str(error)
    limit = study.config.max_memory
    if limit is None and device.type == "cpu":
        limit = dask_worker.memory_manager.memory_limit
    sharers = max(1, study.devices.count("cpu"))
    return capacity_of(device, limit, sharers), hardware_name(device), version("cllbench")


def _run_job(name: str, job: Job) -> list[Record]:
    host = get_worker()
    study = host.plugins[name]
    assert isinstance(study, _Study)
    with _ONE_JOB:
        try:
            # Again for each job: another command on this cluster may use the same names.
            run_plugins(study.plugins)
            worker = study.worker(host)
        except InputError as error:
            return failed(job, f"on a worker, {error}")
        return worker.run(job)


class Cluster:
    def __init__(self, client: Client, name: str) -> None:
        self._client, self._name = client, name
        if not client.nthreads():
            say("waiting for a worker to join the scheduler")
            client.wait_for_workers(1)
        workers = list(client.run(_describe_worker, name).values())
        for answer in workers:
            if isinstance(answer, str):
                raise InputError(f"on a worker, {answer}")
            if answer[2] != version("cllbench"):
                raise InputError(f"a worker has cllbench {answer[2]}, but this is {version('cllbench')}")
        self.capacity = Capacity(min(w[0].memory for w in workers), all(w[0].is_gpu for w in workers))
        self.hardware = "; ".join(
            f"{count} x {kind}" for kind, count in Counter(w[1] for w in workers).items()
        )

    def run(self, jobs: Sequence[Job], progress: Progress) -> Iterator[tuple[Job, list[Record]]]:
        # The longest first, so that none is left running alone at the end.
        waiting = enumerate(sorted(jobs, key=lambda job: -job.work))
        running: dict[Any, Job] = {}
        finished = as_completed(loop=self._client.loop)

        def submit(count: int) -> None:
            for index, job in islice(waiting, count):
                future = self._client.submit(_run_job, self._name, job, pure=False, priority=-index)
                running[future] = job
                finished.add(future)

        submit(_JOBS_IN_FLIGHT)
        for future in finished:
            job = running.pop(future)
            try:
                records = future.result()
            except KilledWorker:
                records = failed(job, "each worker that ran it died")
            future.release()
            yield job, records
            submit(1)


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
            local = stack.enter_context(_local_cluster(len(study.devices)))
            client = stack.enter_context(Client(local, set_as_default=False))
        try:
            try:
                client.register_plugin(study)
            except ImportError as error:
                raise InputError(f"the scheduler and its workers need cllbench installed: {error}") from None
            yield Cluster(client, study.name)
        except (CancelledError, OSError) as error:
            raise InputError(f"lost the scheduler ({describe(error)}); finished work is kept") from None
        finally:
            if config.scheduler and client.status == "running":
                with suppress(OSError, ValueError):
                    client.unregister_worker_plugin(study.name)


def local_devices(config: RunConfig) -> list[str]:
    """The device of each local worker. Two on one GPU would only take turns."""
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
        asyncio.run(asyncio.wait_for(greet(), _CONNECT_SECONDS))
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
