"""The cells of `cllbench bounds`. Each trains four nets of one shape on the same n rows, and bounds each."""

import math
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import product
from operator import itemgetter

import numpy as np
import torch
from torch import Tensor

from cllbench import limits
from cllbench.data.datasets.sources import DatasetSource, Source
from cllbench.data.datasets.splits import Part, Split, Task
from cllbench.devices import computing_on
from cllbench.identity import content_key, derived_seed
from cllbench.mechanism.design import Design
from cllbench.study.planning import Planner, class_counts, skip_reason
from cllbench.study.store import Record
from theory.claims import NET_BOUNDS
from theory.config import LEAST_ROWS, NET_CLASSES, BoundsConfig, check_population
from theory.nets import formulas, training
from theory.nets.training import Inputs, LabelledRows

# Raise this when a change alters any figure, so that stored cells are computed again.
VERSION = 1
# The priors' settings were picked from at most this many, on rows that the reference bounds use too.
PRIORS_TRIED = 8
HELD_OUT_SHARE = 0.2
# About how many noisy nets measure a rate. Their sampling error should be small beside that of the rows.
NETS_DRAWN = 2_000_000
_MOST_DRAWS = 100


def plan_cells(config: BoundsConfig, sources: Iterable[Source]) -> Planner:
    planner = Planner(config)
    for source in sources:
        sensitive = source.sensitive_named(config.sensitive)
        for K in class_counts(config.K, source):
            task = Task(K, sensitive)
            origin = {"data": source.name, "data_hash": source.digest, "sensitive": sensitive, "K": K}
            if reason := skip_reason(origin, source) or _unusable(source, task):
                planner.skip(origin, reason)
                continue
            sizes = dict.fromkeys(n or source.all_rows(task) for n in config.n)
            for n, seed, L, model in product(sizes, range(config.seeds), sorted(set(config.L)), config.model):
                cell = origin | {"L": L, "n": n, "model": model, "seed": seed, "delta": config.delta}
                if n > (most := source.most_rows(task)):
                    planner.skip(cell, f"n = {n:,}, but {source.name} has {most:,} training rows at K = {K}")
                elif reason := skip_reason(cell, source):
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
    limits.require_at_most("classes", task.K + 1, NET_CLASSES)
    if source.all_rows(task) < LEAST_ROWS:
        return f"{source.name} has fewer than {LEAST_ROWS} training rows at K = {task.K}"
    return None


class NetExperiment:
    """Measures the cells of `cllbench bounds`. Those that follow one another share their split."""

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
            rows = LabelledRows.of(x, labels, self.device)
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
        other, train, test = _as_read(source, [split.validation, split.training, split.test])
        inputs = Inputs(other, pixels=source.scaling.shared, blocks=source.blocks)
        return split, inputs, inputs(train), inputs(test)


def _as_read(source: Source, parts: list[Part]) -> list[np.ndarray]:
    """Return unscaled features, as a prior must not depend on the training rows that scale and fill a split.

    So only the first part fits TF-IDF. The Gaussian's columns are only shifted and stretched, which `Inputs`
    undoes.
    """
    if isinstance(source, DatasetSource):
        return source.unscaled([part.rows for part in parts])[0]
    return [part.features for part in parts]


class NetBounds:
    """`test` holds the test rows' inputs and true classes. They score a finished net, and choose nothing."""

    def __init__(
        self,
        model: str,
        design: Design,
        largest_norm: float,
        rows: LabelledRows,
        test: tuple[Tensor, Tensor],
        delta: float,
        seed: int,
    ) -> None:
        self.design, self.largest_norm, self.rows, self.delta = design, largest_norm, rows, delta
        self.widths = training.widths_of(model, rows.x.shape[1], design.K)
        self.test_x, self.test_y = test
        self.generator = torch.Generator(rows.x.device).manual_seed(seed)

    def record(self, tick: Callable[[], None] = lambda: None) -> Record:
        found, ways = {}, (self._paper, self._blank_prior, self._learned_prior, self._held_out)
        for name, way in zip(NET_BOUNDS, ways, strict=True):
            found[name] = way()
            tick()
        return found

    def _blank_prior(self) -> Record:
        return self._pac_bayes(training.blank_prior(self.widths, self.rows.x.device), self.rows)

    def _learned_prior(self) -> Record:
        half = len(self.rows) // 2
        layers = training.train_on_likelihood(self.widths, self.rows[:half], self.generator)
        return self._pac_bayes(training.prior_around(layers), self.rows[half:])

    def _paper(self) -> Record:
        rows = self.rows
        *hidden, last = layers = training.train_on_risk(self.widths, rows, self.generator)
        norms = [*(float(layer.norm()) for layer in hidden), float(last.norm(dim=1).max())]
        risk = float(training.square_risk(training.outputs_of(layers, rows.x), rows.vectors))
        # An output's term is |t| + |1 − t| times as steep as φ, which is c_ij.
        weights = rows.vectors.abs() + (1 - rows.vectors).abs()
        weighted = (rows.x.square().sum(1) @ weights.square()).sqrt().double().cpu().numpy()
        value = formulas.paper_bound(
            self.design, risk, norms, weighted, self.largest_norm, len(rows), self.delta
        )
        return {"value": value, "test_error": self._test_error(layers), "rows": len(rows)}

    def _pac_bayes(self, prior: training.NoisyNet, rows: LabelledRows) -> Record:
        n, delta = len(rows), self.delta / PRIORS_TRIED
        net = training.train_posterior(prior, rows, delta, self.generator)
        kl, draws = max(float(net.divergence_from(prior)), 0.0), _draws(NETS_DRAWN, n)
        rate = net.mean_cost(rows.x, rows.caught, draws, self.generator)
        wrong = self.test_y[:, None] != torch.arange(self.design.K + 1, device=rows.x.device)
        return {
            "value": formulas.pac_bayes_bound(self.design, rate, draws, kl, n, delta),
            "test_error": net.mean_cost(
                self.test_x, wrong, _draws(NETS_DRAWN // 10, len(wrong)), self.generator
            ),
            "rows": n,
            "caught_rate": rate,
            "kl": kl,
        }

    def _held_out(self) -> Record:
        n = math.ceil(HELD_OUT_SHARE * len(self.rows))
        layers = training.train_on_likelihood(self.widths, self.rows[:-n], self.generator)
        held = self.rows[-n:]
        caught = int(held.caught.T.gather(0, training.outputs_of(layers, held.x).argmax(0)[None]).sum())
        return {
            "value": formulas.held_out_bound(self.design, caught, n, self.delta),
            "test_error": self._test_error(layers),
            "rows": n,
            "caught_rate": caught / n,
        }

    def _test_error(self, layers: training.Layers) -> float:
        return float((training.outputs_of(layers, self.test_x).argmax(0) != self.test_y).double().mean())


def _draws(nets_in_all: int, rows: int) -> int:
    return min(math.ceil(nets_in_all / rows), _MOST_DRAWS)
