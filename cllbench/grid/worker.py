"""Running jobs in this process, so that one cell's fault is never another's."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch

from cllbench.data.datasets.sources import Source
from cllbench.devices import computing_on, is_broken, is_out_of_memory
from cllbench.errors import WriteError, describe
from cllbench.grid.jobs import Job
from cllbench.grid.rows import LoadedSplit, TrainingSetup, train_setups
from cllbench.grid.scoring import score_cells
from cllbench.grid.sizing import is_convolutional
from cllbench.identity import content_key
from cllbench.methods.custom import NotBatchableError
from cllbench.models.registry import model_named
from cllbench.study.columns import AXES, DESIGN, RECIPE, varied_columns
from cllbench.study.store import Record
from cllbench.training.callbacks import EpochReport, Scores
from cllbench.training.checkpoint import Checkpoint
from cllbench.training.search import SearchStep, search
from cllbench.training.selection import Trial

# Is told each amount of `Job.work` as it is done and, if the job is watched, each epoch's scores.
Progress = Callable[[float | EpochReport], None]


class JobResult(NamedTuple):
    # One for each cell, whether it succeeded or not.
    records: list[Record]
    # Why the stack did not train as one, for the command to say.
    notes: tuple[str, ...] = ()

    @classmethod
    def failed(cls, job: Job, cause: str) -> "JobResult":
        return cls([cell | {"status": f"failed: {cause}"} for cell in job.cells])


class BrokenDeviceError(Exception):
    """After some errors, such as a failed assertion in a kernel, a process cannot use its GPU again."""


@dataclass
class Worker:
    sources: Mapping[str, Source]
    device: torch.device
    deterministic: bool = False
    checkpoints: Path | None = None
    _loaded: dict[tuple[object, int], LoadedSplit] = field(default_factory=dict)

    def run(self, job: Job, progress: Progress = lambda work: None) -> JobResult:
        start = time.perf_counter()
        with computing_on(self.device, deterministic=self.deterministic, one_thread=job.is_small):
            records, notes = self._run_part(job, job, progress)
        seconds = (time.perf_counter() - start) / len(records)
        return JobResult([record | {"seconds": seconds} for record in records], notes)

    def _run_part(self, job: Job, part: Job, progress: Progress) -> JobResult:
        # A checkpoint of a loss that ran on one trial at a time is of use only to the same.
        if part.recipe.vmap and (begun := self._checkpoint(job, part.in_turn(), 0)) and begun.path.exists():
            part = part.in_turn()
        try:
            splits = self._splits(part)
            trials = self._trials(job, part, splits, progress)
            return JobResult(score_cells(part, self.sources[part.rows[0]], splits, trials))
        except WriteError:
            raise
        except NotBatchableError as error:
            parts, cause = _unbatched(part), str(error)
            note = f"{part.setups[0].method} trains one cell at a time, as {cause}"
        except (Exception, SystemExit) as error:
            parts, cause = part.halves(), describe(error)
            note = f"a stack was split, as it failed: {'out of memory' if is_out_of_memory(error) else cause}"
        # Outside the handler, whose traceback holds the failed stack's tensors.
        if is_broken(self.device):
            raise BrokenDeviceError(cause)
        if not parts:
            return JobResult.failed(part, cause)
        results = [self._run_part(job, smaller, progress) for smaller in parts]
        records = [record for result in results for record in result.records]
        # If every cell fails by itself too, its own status says why.
        notes = tuple(note for result in results for note in result.notes)
        helped = any(not record["status"].startswith("failed") for record in records)
        return JobResult(records, (note, *notes) if helped else notes)

    def _trials(
        self, job: Job, part: Job, splits: Mapping[int, LoadedSplit], progress: Progress
    ) -> list[list[Trial]]:
        def train(step: SearchStep) -> list[list[Trial]]:
            epoch_work = len(part.cells) * len(step.recipe.rates) * part.cells[0]["n"]
            return train_setups(
                splits,
                part.setups,
                step.architecture,
                step.recipe,
                params=step.params,
                checkpoint=self._checkpoint(job, part, step.first_rate, step.choice),
                # Nothing is stored until the whole job is done.
                keep_finished=part.name != job.name or not step.is_last,
                on_epoch=lambda _: progress(epoch_work),
                on_scores=partial(_report_epoch, part, step, progress) if job.is_watched else None,
            )

        trials = search(part.architecture, part.recipe, part.choices, part.rates_at_once, train)
        by_setup = dict(zip(part.setups, trials, strict=True))
        return [by_setup[TrainingSetup.of_cell(cell)] for cell in part.cells]

    def _splits(self, job: Job) -> dict[int, LoadedSplit]:
        """Return the splits by seed. Those of the last job are kept for as long as they are wanted."""
        (data_hash, task, n), seeds = job.rows, dict.fromkeys(setup.seed for setup in job.setups)
        by_channel, fine_tune = is_convolutional(job.architecture), job.recipe.fine_tune
        is_boosted = model_named(job.architecture.model).is_boosted
        device = torch.device("cpu") if is_boosted else self.device
        kind, source = (job.rows, by_channel, fine_tune, is_boosted), self.sources[data_hash]
        self._loaded = {
            key: split for key, split in self._loaded.items() if key[0] == kind and key[1] in seeds
        }
        for seed in seeds:
            if (kind, seed) not in self._loaded:
                split = source.split(task, n, seed, by_channel=by_channel, as_read=is_boosted)
                self._loaded[kind, seed] = LoadedSplit(
                    split, device, source.bayes_accuracy(task), fine_tune=fine_tune
                )
        return {seed: self._loaded[kind, seed] for seed in seeds}

    def _checkpoint(self, job: Job, part: Job, first_rate: int, choice: int = 0) -> Checkpoint | None:
        if self.checkpoints is None:
            return None
        rates = part.recipe.rates[first_rate : first_rate + part.rates_at_once]
        key = content_key(part.name, rates, choice) if choice else content_key(part.name, rates)
        # Without the oracle it lacks a curve that a later command may want.
        key = key if part.recipe.oracle else content_key(key, "no oracle")
        # Another kind of device has other generators.
        kind = f"vmap-{self.device.type}" if part.recipe.vmap else self.device.type
        name = f"{job.name}-{key[:8]}-{kind}.npz"
        return Checkpoint(self.checkpoints / name, [cell["key"] for cell in job.cells])


def _report_epoch(
    job: Job, step: SearchStep, progress: Progress, epoch: int, scores: list[list[Scores]]
) -> None:
    by_setup = dict(zip(job.setups, scores, strict=True))
    for cell in job.cells:
        settings = {name: cell[name] for name in ("key", *AXES, *DESIGN, *RECIPE)} | varied_columns(cell)
        for trial, found in zip(step.trial_settings, by_setup[TrainingSetup.of_cell(cell)], strict=True):
            progress(EpochReport(settings | trial, epoch, found))


def _unbatched(job: Job) -> list[Job]:
    """Each design is tried by itself first, so that how a cell trains never depends on its company."""
    designs = list(dict.fromkeys(setup.concealment for setup in job.setups))
    if len(designs) > 1:
        return [job.only(setup for setup in job.setups if setup.concealment == design) for design in designs]
    return [job.only([setup]).in_turn() for setup in job.setups]
