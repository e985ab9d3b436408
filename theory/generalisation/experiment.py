"""The cells of `cllbench bounds`: planning them, and training each one's nets."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import product
from operator import itemgetter

import numpy as np
import torch

from cllbench import limits
from cllbench.data.sources import Finite, Source
from cllbench.data.splits import Part, Split, Task
from cllbench.design import Design
from cllbench.devices import computing_on
from cllbench.identity import content_key, derived_seed
from cllbench.study.planning import Planner, class_counts, obstacle
from cllbench.study.store import Record
from theory.config import check_population
from theory.generalisation.cell import NetBounds
from theory.generalisation.config import CLASSES, LEAST_ROWS, BoundsConfig
from theory.generalisation.rows import Answered, Inputs

# Raise this when a change alters any figure, so that stored cells are computed again.
VERSION = 1


def plan_cells(config: BoundsConfig, sources: Iterable[Source]) -> Planner:
    planner = Planner(config)
    for source in sources:
        sensitive = source.sensitive_named(config.sensitive)
        for K in class_counts(config.K, source):
            task = Task(K, sensitive)
            origin = {"data": source.name, "data_hash": source.digest, "sensitive": sensitive, "K": K}
            if reason := obstacle(origin, source) or _unusable(source, task):
                planner.skip(origin, reason)
                continue
            sizes = dict.fromkeys(n or source.all_rows(task) for n in config.n)
            for n, seed, L, model in product(sizes, range(config.seeds), sorted(set(config.L)), config.model):
                cell = origin | {"L": L, "n": n, "model": model, "seed": seed, "delta": config.delta}
                if n > (most := source.most_rows(task)):
                    planner.skip(cell, f"n = {n:,}, but {source.name} has {most:,} training rows at K = {K}")
                elif reason := obstacle(cell, source):
                    planner.skip(cell, reason)
                else:
                    check_population(n, source.feature_count(K), K)
                    planner.add(
                        content_key("bounds", VERSION, cell | {"data": None}),
                        cell | {"encoder": source.encoder_label},
                    )
    planner.finish()
    return planner


def _unusable(source: Source, task: Task) -> str | None:
    limits.require_at_most("classes", task.K + 1, CLASSES)
    if source.all_rows(task) < LEAST_ROWS:
        return f"{source.name} has fewer than {LEAST_ROWS} training rows at K = {task.K}"
    return None


class NetBench:
    """Cells that follow one another share their split."""

    def __init__(self, sources: dict[str, Source], device: torch.device) -> None:
        self.sources, self.device = sources, device
        self._prepared = lru_cache(maxsize=1)(self._prepare)

    def measure(self, cell: Record, tick: Callable[[], None]) -> Record:
        split, inputs, x, test_x = self._prepared(
            *itemgetter("data_hash", "sensitive", "K", "n", "seed")(cell)
        )
        labels = split.training.concealed(Design(cell["K"], cell["L"]))
        # Not from the key, which depends on the test labels.
        seed = derived_seed(split.training.seed, *itemgetter("L", "n", "model")(cell))
        with computing_on(self.device, deterministic=False, one_thread=True):
            rows = Answered.of(x, labels, self.device)
            test = torch.as_tensor(test_x).to(rows.x), torch.as_tensor(split.test.y, device=self.device)
            nets = NetBounds(
                cell["model"], labels.design, inputs.largest_norm, rows, test, cell["delta"], seed
            )
            return {"bounds": nets.record(tick)}

    def _prepare(
        self, digest: str, sensitive: str, K: int, n: int, seed: int
    ) -> tuple[Split, Inputs, np.ndarray, np.ndarray]:
        source = self.sources[digest]
        split = source.split(Task(K, sensitive), n, seed)
        other, training, test = _as_read(source, [split.validation, split.training, split.test])
        inputs = Inputs(other, pixels=source.image_shape is not None, blocks=source.blocks)
        return split, inputs, inputs(training), inputs(test)


def _as_read(source: Source, parts: list[Part]) -> list[np.ndarray]:
    """A split is scaled, and its empty cells filled, by its training rows. A prior must not depend on those.

    So only the first part fits TF-IDF. The Gaussian's columns are only shifted and stretched, which `Inputs`
    undoes.
    """
    if isinstance(source, Finite):
        return source.unscaled([part.rows for part in parts])[0]
    return [part.features for part in parts]
