"""Where jobs run: in this process, or on a Dask cluster."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol

from cllbench.data.sources import Source
from cllbench.devices import check_device_name, hardware_name, resolve_device
from cllbench.errors import InputError
from cllbench.grid.config import RunConfig
from cllbench.grid.jobs import Job
from cllbench.grid.sizing import Capacity, capacity_of
from cllbench.grid.worker import Progress, Worker
from cllbench.plugins import PluginFile
from cllbench.study.store import Record


class Executor(Protocol):
    capacity: Capacity
    hardware: str

    def run(self, jobs: Sequence[Job], progress: Progress) -> Iterator[tuple[Job, list[Record]]]:
        """Each job once, with its records, as it finishes."""


class InProcess:
    def __init__(self, config: RunConfig, sources: Mapping[str, Source], checkpoints: Path | None) -> None:
        device = resolve_device(config.device)
        self._worker = Worker(sources, device, config.deterministic, checkpoints)
        self.capacity, self.hardware = capacity_of(device, config.max_memory), hardware_name(device)

    def run(self, jobs: Sequence[Job], progress: Progress) -> Iterator[tuple[Job, list[Record]]]:
        for job in jobs:
            yield job, self._worker.run(job, progress)


def check_executor(config: RunConfig) -> None:
    """What can be refused before any data is read."""
    if config.scheduler:
        check_device_name(config.device)  # the devices are the workers'
    else:
        resolve_device(config.device)
    if (config.workers or config.scheduler) and find_spec("distributed") is None:
        raise InputError("--workers and --scheduler need Dask: pip install 'dask[distributed]'")


@contextmanager
def open_executor(
    config: RunConfig, sources: Mapping[str, Source], plugins: Sequence[PluginFile], checkpoints: Path
) -> Iterator[Executor]:
    if config.workers or config.scheduler:
        from cllbench.grid.cluster import open_cluster

        with open_cluster(config, sources, plugins, checkpoints) as cluster:
            yield cluster
    else:
        yield InProcess(config, sources, checkpoints)
