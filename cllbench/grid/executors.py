"""Where jobs run: in this process, in one process for each core, or on a Dask cluster."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol

import torch

from cllbench.data.datasets.sources import Source
from cllbench.devices import check_device_name, hardware_name, resolve_device
from cllbench.errors import missing_extra
from cllbench.grid.config import RunConfig
from cllbench.grid.jobs import Job
from cllbench.grid.processes import processes_can_train, spread, worth_spreading
from cllbench.grid.sizing import Capacity, capacity_of
from cllbench.grid.worker import BrokenDeviceError, JobResult, Progress, Worker
from cllbench.losses.kernel import compiled
from cllbench.messages import say
from cllbench.methods.plugins import PluginFile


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
        raise missing_extra("--scheduler" if config.scheduler else "--workers", "dask")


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
        if count > 1 and worth_spreading(small, self._may_spawn) and processes_can_train():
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
