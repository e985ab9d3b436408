"""`run --dry-run`: listing a grid's cells, and estimating their time from a few short trainings."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from itertools import pairwise

import pandas as pd
import torch

from cllbench.data.datasets.sources import Source
from cllbench.data.datasets.splits import Part, Split
from cllbench.data.tables.writer import csv_text
from cllbench.devices import computing_on, hardware_name, resolve_device
from cllbench.errors import describe
from cllbench.grid.jobs import Job, make_jobs
from cllbench.grid.rows import LoadedSplit, train_setups
from cllbench.grid.runner import Grid
from cllbench.grid.sizing import capacity_of
from cllbench.messages import one_line, say, show
from cllbench.methods.custom import NotBatchableError
from cllbench.methods.registry import METHODS
from cllbench.study.columns import AXES, DESIGN, non_default_axes, varied_columns
from cllbench.study.store import Store

_TIMED_BATCHES, _TIMED_EPOCHS = 4, 4
_SAMPLES_PER_KIND = 3


def estimated_seconds(jobs: Sequence[Job], sources: Mapping[str, Source], device: torch.device) -> float:
    """Time a few jobs of each kind, and scale by the kind's work."""
    kinds = defaultdict(list)
    for job in jobs:
        cell = job.cells[0]
        method = METHODS[cell["method"]]
        kind = cell["data_hash"], cell["model"], cell["fine_tune"], method.exclusive and method.name
        kinds[kind].append(job)
    total = 0.0
    for alike in kinds.values():
        alike.sort(key=lambda job: job.work)
        count = min(len(alike), _SAMPLES_PER_KIND)
        sample = [alike[(2 * index + 1) * len(alike) // (2 * count)] for index in range(count)]
        seconds = sum(_job_seconds(job, sources, device) for job in sample)
        total += seconds * sum(job.work for job in alike) / sum(job.work for job in sample)
    return total


def _job_seconds(job: Job, sources: Mapping[str, Source], device: torch.device) -> float:
    (data_hash, task, n), splits = job.rows, {}
    share = min(1.0, _TIMED_BATCHES * job.recipe.batch_size / n)
    for seed in {setup.seed for setup in job.setups}:
        parts: list[Part] = []
        for part in sources[data_hash].split(task, max(1, round(n * share)), seed):
            rows = len(part.y) if not parts else max(1, round(len(part.y) * share))
            parts.append(part.first(rows))
        splits[seed] = LoadedSplit(Split(*parts), device, fine_tune=job.recipe.fine_tune)
    ticks = []

    def tick(_: int) -> None:
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        ticks.append(time.perf_counter())

    recipe = replace(job.recipe, epochs=_TIMED_EPOCHS, rates=job.recipe.rates[: job.rates_at_once])
    try:
        with computing_on(device, deterministic=False, one_thread=job.is_small):
            train_setups(
                splits, job.setups, job.architecture, recipe, params=job.choices[0]["params"], on_epoch=tick
            )
    except NotBatchableError:
        return len(job.setups) * _job_seconds(job.only(job.setups[:1]).in_turn(), sources, device)
    epoch = min(after - before for before, after in pairwise(ticks)) / share
    return epoch * job.trainings * job.recipe.epochs * len(job.recipe.rates) / job.rates_at_once


def estimate_grid(grid: Grid, store: Store) -> None:
    done, cells = grid.keys(store).finished, grid.planner.cells
    unusual = {axis for cell in cells for axis in non_default_axes(cell)}
    # Scripts that read this table by position know no column `recorded`.
    design = [axis for axis in DESIGN if unusual and (axis != "recorded" or axis in unusual)]
    table = pd.DataFrame(cells, columns=[*AXES, *design])
    table["status"] = ["stored" if cell["key"] in done else "to do" for cell in cells]
    table = table.join(pd.DataFrame(map(varied_columns, cells), dtype=object))
    show("".join(one_line(line) + "\n" for line in csv_text(table).splitlines()))

    device = resolve_device("auto" if grid.config.scheduler else grid.config.device)
    missing = grid.planner.missing(done)
    jobs = make_jobs(
        missing, grid.sources, capacity_of(device, grid.config.max_memory), oracle=grid.config.oracle
    )
    say(f"{len(cells):,} cells: {len(cells) - len(missing):,} stored, {len(missing):,} to do")
    try:
        seconds = estimated_seconds(jobs, grid.sources, device)
    except Exception as error:
        say(f"no time estimate: a short trial failed with {describe(error)}")
    else:
        duration = timedelta(seconds=round(seconds))
        say(f"estimated training time: {duration} in one process on {hardware_name(device)}")
