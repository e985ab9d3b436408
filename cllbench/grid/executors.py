"""Where jobs run: in this process, in one process for each core, or on a Dask cluster."""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import torch

from cllbench.data.datasets.sources import Source
from cllbench.devices import check_device_name, hardware_name, resolve_device
from cllbench.errors import InputError
from cllbench.grid.config import RunConfig
from cllbench.grid.jobs import Job
from cllbench.grid.sizing import Capacity, capacity_of
from cllbench.grid.worker import BrokenDeviceError, JobResult, Progress, Worker
from cllbench.losses.kernel import compiled
from cllbench.messages import say
from cllbench.methods.plugins import PluginFile, run_plugins

# A fork starts at once and shares the data. Elsewhere each process spends seconds on its imports.
START_METHOD = "fork" if sys.platform == "linux" else "spawn"
_LEAST_WORK_TO_SPAWN = 50_000_000


class Executor(Protocol):
    capacity: Capacity
    hardware: str

    def run(self, jobs: Sequence[Job], progress: Progress) -> Iterator[tuple[Job, JobResult]]:
        """Yield each job once, with its result, as it finishes."""


def check_executor(config: RunConfig) -> None:
    """Refuse what can be refused before any data is read."""
    if config.scheduler:
        check_device_name(config.device)  # the devices are the workers'
    else:
        resolve_device(config.device)
    if (config.workers or config.scheduler) and find_spec("distributed") is None:
        raise InputError("--workers and --scheduler need Dask: pip install 'dask[distributed]'")


class ThisMachine:
    def __init__(
        self,
        config: RunConfig,
        sources: Mapping[str, Source],
        plugins: Sequence[PluginFile],
        checkpoints: Path | None,
        may_spawn: bool = True,
    ) -> None:
        self._may_spawn = may_spawn
        device = resolve_device(config.device)
        self._worker, self._plugins = Worker(sources, device, config.deterministic, checkpoints), plugins
        # A limit on memory is one process's.
        cores = torch.get_num_threads() if device.type == "cpu" and config.max_memory is None else 1
        self.capacity = replace(capacity_of(device, config.max_memory), workers=cores)
        self.hardware = hardware_name(device)
        if device.type == "cpu":
            compiled()  # once, and not in each process

    def run(self, jobs: Sequence[Job], progress: Progress) -> Iterator[tuple[Job, JobResult]]:
        small = [job for job in jobs if job.is_small]
        count = min(
            self.capacity.workers, self.capacity.memory // max((job.memory for job in small), default=1)
        )
        if count > 1 and worth_spreading(small, self._may_spawn) and _processes_can_train():
            yield from spread(small, count, self._worker, self._plugins, progress)
            jobs = [job for job in jobs if not job.is_small]
        for job in jobs:
            try:
                yield job, self._worker.run(job, progress)
            except BrokenDeviceError as error:
                yield job, JobResult.failed(job, str(error))
                say(f"stopping, as the GPU no longer answers after {error}. The same command trains the rest")
                return


@contextmanager
def open_executor(
    config: RunConfig,
    sources: Mapping[str, Source],
    plugins: Sequence[PluginFile],
    checkpoints: Path,
    may_spawn: bool = True,
) -> Iterator[Executor]:
    if config.workers or config.scheduler:
        from cllbench.grid.cluster import open_cluster

        with open_cluster(config, sources, plugins, checkpoints) as cluster:
            yield cluster
    else:
        yield ThisMachine(config, sources, plugins, checkpoints, may_spawn)


class _Running(NamedTuple):
    process: Any
    job: Job


def worth_spreading(jobs: Sequence[Job], may_spawn: bool) -> bool:
    pays_to_spawn = may_spawn and sum(job.work for job in jobs) >= _LEAST_WORK_TO_SPAWN
    return len(jobs) > 1 and (START_METHOD == "fork" or pays_to_spawn)


def _processes_can_train() -> bool:
    """On a machine with an accelerator, torch refuses autograd in a fork made after any backward pass."""
    if START_METHOD != "fork":
        return True
    probe = multiprocessing.get_context("fork").Process(target=_try_autograd)
    probe.start()
    probe.join()
    if probe.exitcode:
        say("note: training in one process, as torch refuses autograd in its forks. --workers uses more")
    return not probe.exitcode


def _try_autograd() -> None:
    try:
        torch.ones((), requires_grad=True).mul(2).backward()
    except RuntimeError:
        sys.exit(1)


def spread(
    jobs: Sequence[Job], count: int, worker: Worker, plugins: Sequence[PluginFile], progress: Progress
) -> Iterator[tuple[Job, JobResult]]:
    """Yield each job with its result, as it finishes. One whose process dies is tried once more."""
    context: Any = multiprocessing.get_context(START_METHOD)
    # The longest first, so that none is left running alone at the end.
    waiting, retried = deque(sorted(jobs, key=lambda job: -job.work)), set[str]()
    running: dict[Any, _Running] = {}

    def start() -> None:
        ours, theirs = context.Pipe()
        process = context.Process(
            target=_serve, args=(theirs, worker, () if START_METHOD == "fork" else plugins)
        )
        process.start()
        theirs.close()
        assign(ours, process)

    def assign(connection: Connection, process: Any) -> None:
        running[connection] = _Running(process, waiting.popleft())
        connection.send(running[connection].job)

    def stop(connection: Any) -> None:
        process = running.pop(connection).process
        process.kill()
        process.join()
        connection.close()

    try:
        while waiting or running:
            while waiting and len(running) < count:
                start()
            connection: Any
            for connection in wait(running):
                process, job = running[connection]
                try:
                    message = connection.recv()
                except (EOFError, OSError):
                    stop(connection)
                    if job.name in retried:
                        cause = f"its process died twice, with status {process.exitcode}"
                        yield job, JobResult.failed(job, cause)
                    else:
                        retried.add(job.name)
                        waiting.appendleft(job)
                    continue
                if isinstance(message, BaseException):
                    raise message
                if not isinstance(message, JobResult):
                    progress(message)
                    continue
                if waiting:
                    assign(connection, process)
                else:
                    stop(connection)
                yield job, message
    finally:
        for connection in list(running):
            stop(connection)


def _serve(connection: Connection, worker: Worker, plugins: Sequence[PluginFile]) -> None:
    # The command alone answers Ctrl-C, and draws the progress bar.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
    threading.Thread(target=_end_with_parent, daemon=True).start()
    torch.set_num_threads(1)
    try:
        run_plugins(plugins)
        while True:
            result = worker.run(connection.recv(), connection.send)
            print(end="", flush=True)  # what a plug-in printed, before this process is killed
            connection.send(result)
    except (EOFError, ConnectionError):
        pass
    except BaseException as error:
        connection.send(error)


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
