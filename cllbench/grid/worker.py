"""Running jobs in this process, so that one cell's fault is never another's."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from cllbench.data.sources import Source
from cllbench.devices import computing_on, is_out_of_memory
from cllbench.errors import WriteError, describe
from cllbench.grid.jobs import Job
from cllbench.grid.learner import Learner
from cllbench.grid.rows import LoadedSplit
from cllbench.grid.scoring import score_cells
from cllbench.identity import content_key
from cllbench.study.store import Record
from cllbench.training.checkpoint import Checkpoint
from cllbench.training.selection import Trial

# Is told each amount of `Job.work` as it is done.
Progress = Callable[[float], None]


@dataclass
class Worker:
    sources: Mapping[str, Source]
    device: torch.device
    deterministic: bool = False
    checkpoints: Path | None = None
    _loaded: tuple[object, LoadedSplit] | None = None

    def run(self, job: Job, progress: Progress = lambda work: None) -> list[Record]:
        """One record for each cell, whether it succeeds or not."""
        start = time.perf_counter()
        with computing_on(self.device, deterministic=self.deterministic):
            records = self._run_part(job, job, progress)
        seconds = (time.perf_counter() - start) / len(records)
        return [record | {"seconds": seconds} for record in records]

    def _run_part(self, job: Job, part: Job, progress: Progress) -> list[Record]:
        try:
            return score_cells(part, self._rows(job), self._trials(job, part, progress))
        except WriteError:
            raise
        except (Exception, SystemExit) as error:
            cause, out_of_memory = describe(error), is_out_of_memory(error)
        # Outside the handler, whose traceback holds the failed stack's tensors.
        if out_of_memory and self.device.type == "cuda":
            torch.cuda.empty_cache()
        if len(part.learners) > 1:
            first = set(part.learners[: len(part.learners) // 2])
            halves = [
                tuple(c for c in part.cells if (Learner.of_cell(c) in first) == side)
                for side in (True, False)
            ]
            return [r for cells in halves for r in self._run_part(job, replace(part, cells=cells), progress)]
        # Also for a module that vmap cannot batch.
        if part.rates_at_once > 1:
            return self._run_part(job, replace(part, rates_at_once=part.rates_at_once // 2), progress)
        return failed(part, cause)

    def _trials(self, job: Job, part: Job, progress: Progress) -> list[list[Trial]]:
        trials: dict[Learner, list[Trial]] = {learner: [] for learner in part.learners}
        cell, all_rates = part.cells[0], part.recipe.rates
        for start in range(0, len(all_rates), part.rates_at_once):
            rates = all_rates[start : start + part.rates_at_once]
            epoch_work = len(part.cells) * len(rates) * cell["n"]
            trained = self._rows(job).train(
                list(trials),
                part.architecture,
                replace(part.recipe, rates=rates),
                cell["seed"],
                cell["select"],
                checkpoint=self._checkpoint(job, content_key(part.name, rates)),
                # Nothing is stored until the whole job is done.
                keep_finished=part.name != job.name or rates[-1] != all_rates[-1],
                on_epoch=lambda _, work=epoch_work: progress(work),  # type: ignore[misc]
            )
            for own, new in zip(trials.values(), trained, strict=True):
                own.extend(new)
        return [trials[Learner.of_cell(cell)] for cell in part.cells]

    def _rows(self, job: Job) -> LoadedSplit:
        if self._loaded is None or self._loaded[0] != job.rows:
            self._loaded = None  # free the last split first
            data_hash, task, n, seed = job.rows
            source = self.sources[data_hash]
            split = source.split(task, n, seed)
            self._loaded = job.rows, LoadedSplit(split, self.device, source.bayes_accuracy(task))
        return self._loaded[1]

    def _checkpoint(self, job: Job, part: str) -> Checkpoint | None:
        if self.checkpoints is None:
            return None
        # Another kind of device has other generators.
        name = f"{job.name}-{part[:8]}-{self.device.type}.npz"
        return Checkpoint(self.checkpoints / name, [cell["key"] for cell in job.cells])


def failed(job: Job, cause: str) -> list[Record]:
    return [cell | {"status": f"failed: {cause}"} for cell in job.cells]
