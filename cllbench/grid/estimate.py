"""`--dry-run`: the cells, and how long the missing ones would take."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from itertools import pairwise

import pandas as pd
import torch

from cllbench.data.splits import Part, Split
from cllbench.devices import computing_on, hardware_name, resolve_device
from cllbench.errors import describe
from cllbench.grid.jobs import Job, make_jobs
from cllbench.grid.rows import LoadedSplit, train_learners
from cllbench.grid.runner import Grid
from cllbench.grid.sizing import capacity_of
from cllbench.messages import one_line, say, show
from cllbench.methods.custom import NotBatchableError
from cllbench.methods.registry import METHODS
from cllbench.study.columns import AXES, DESIGN, departures
from cllbench.study.store import Store
from cllbench.text import csv_text

_TIMED_BATCHES, _TIMED_EPOCHS = 4, 4
_SAMPLES_A_KIND = 3


def dry_run(grid: Grid, store: Store) -> None:
    done, cells = grid.keys(store).finished, grid.planner.cells
    is_ideal = not any(map(departures, cells))
    table = pd.DataFrame(cells, columns=list(AXES if is_ideal else AXES + DESIGN))
    table["status"] = ["stored" if cell["key"] in done else "to do" for cell in cells]
    show("".join(one_line(line) + "\n" for line in csv_text(table).splitlines()))

    device = resolve_device("auto" if grid.config.scheduler else grid.config.device)
    missing = grid.planner.missing(done)
    jobs = make_jobs(missing, grid.sources, capacity_of(device, grid.config.max_memory))
    say(f"{len(cells):,} cells: {len(cells) - len(missing):,} stored, {len(missing):,} to do")
    try:
        seconds = _estimated_seconds(jobs, grid, device)
    except Exception as error:
        say(f"no time estimate: a short trial failed with {describe(error)}")
    else:
        duration = timedelta(seconds=round(seconds))
        say(f"estimated training time: {duration} in one process on {hardware_name(device)}")


def _estimated_seconds(jobs: Sequence[Job], grid: Grid, device: torch.device) -> float:
    """Times a few jobs of each kind, and scales by the kind's work."""
    kinds = defaultdict(list)
    for job in jobs:
        cell = job.cells[0]
        method = METHODS[cell["method"]]
        kinds[cell["data_hash"], cell["model"], method.exclusive and method.name].append(job)
    total = 0.0
    for alike in kinds.values():
        alike.sort(key=lambda job: job.work)
        count = min(len(alike), _SAMPLES_A_KIND)
        sample = [alike[(2 * index + 1) * len(alike) // (2 * count)] for index in range(count)]
        seconds = sum(_job_seconds(job, grid, device) for job in sample)
        total += seconds * sum(job.work for job in alike) / sum(job.work for job in sample)
    return total


def _job_seconds(job: Job, grid: Grid, device: torch.device) -> float:
    (data_hash, task, n), splits = job.rows, {}
    share = min(1.0, _TIMED_BATCHES * job.recipe.batch_size / n)
    for seed in {learner.seed for learner in job.learners}:
        parts: list[Part] = []
        for part in grid.sources[data_hash].split(task, max(1, round(n * share)), seed):
            rows = len(part.y) if not parts else max(1, round(len(part.y) * share))
            parts.append(replace(part, features=part.features[:rows], y=part.y[:rows]))
        splits[seed] = LoadedSplit(Split(*parts), device)
    ticks = []

    def tick(_: int) -> None:
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        ticks.append(time.perf_counter())

    recipe = replace(job.recipe, epochs=_TIMED_EPOCHS, rates=job.recipe.rates[: job.rates_at_once])
    try:
        with computing_on(device, deterministic=False, one_thread=job.is_small):
            train_learners(
                splits, job.learners, job.architecture, recipe, params=job.choices[0]["params"], on_epoch=tick
            )
    except NotBatchableError:
        return len(job.learners) * _job_seconds(job.only(job.learners[:1]).in_turn(), grid, device)
    epoch = min(after - before for before, after in pairwise(ticks)) / share
    return epoch * job.trainings * job.recipe.epochs * len(job.recipe.rates) / job.rates_at_once
