"""The data set `gaussian`: a mixture for any K and n, whose Bayes accuracy is known."""

from collections.abc import Sequence

import numpy as np
from scipy.special import log_ndtr

from cllbench import limits
from cllbench.data.datasets.splits import Split, Task, scaled_split
from cllbench.data.features.scaling import ScalingRule
from cllbench.errors import InputError
from cllbench.identity import content_key, derived_seed

# Class j is N(SEPARATION·e_j, I); the dimensions past K+1 are noise.
SEPARATION = 3.0
_FEWEST_FEATURES = 20
_ROWS = {"training": 5_000, "validation": 2_000, "test": 10_000, "population": 2_000}


class Gaussian:
    name = "gaussian"
    digest = population_digest = raw_digest = content_key("gaussian", SEPARATION, _FEWEST_FEATURES, _ROWS)
    image_shape: tuple[int, int, int] | None = None
    # The classes are interchangeable, so there is only one to choose as sensitive.
    classes: tuple[str, ...] = ("sensitive",)
    encoder_label = None
    blocks: tuple[int, ...] = ()
    category_spans: tuple[tuple[int, int], ...] = ()
    scaling = ScalingRule()
    all_K = 9
    most_K = limits.CLASSES - 1

    def describe(self, sensitive: Sequence[str]) -> None:
        """Say nothing, since nothing was read."""

    def sensitive_named(self, name: str | None) -> str:
        if name is not None and name.casefold() != self.classes[0]:
            raise InputError(f"--sensitive {name}: the classes of gaussian are alike; leave the flag out")
        return self.classes[0]

    def feature_count(self, K: int) -> int:
        return max(_FEWEST_FEATURES, K + 1)

    def all_rows(self, task: Task) -> int:
        return _ROWS["training"]

    def most_rows(self, task: Task) -> int:
        return limits.VALUES

    def held_out_rows(self, task: Task, n: int) -> int:
        return task.validation_rows(n, _ROWS["validation"]) + _ROWS["test"]

    def class_names(self, task: Task) -> tuple[str, ...]:
        return (*map(str, range(task.K)), task.sensitive)

    def class_shares(self, task: Task) -> np.ndarray:
        prior = 1 / (task.K + 1) if task.prior is None else task.prior
        return np.append(np.full(task.K, (1 - prior) / task.K), prior)

    def split(
        self, task: Task, n: int, seed: int, *, by_channel: bool = False, as_read: bool = False
    ) -> Split:
        stream = derived_seed(self.digest, (task.K, task.sensitive, task.prior), seed)
        sizes = _ROWS | {"training": n, "validation": task.validation_rows(n, _ROWS["validation"])}
        tasks = task, task, task.as_tested
        parts = [
            self._draw(part_task, sizes[part], derived_seed(stream, part))
            for part_task, part in zip(tasks, Split._fields, strict=True)
        ]
        rule = ScalingRule(as_read=as_read)
        return scaled_split([(x, y, np.arange(len(y))) for x, y in parts], rule, K=task.K, seed=stream)

    def population(self, K: int, sensitive: str) -> tuple[np.ndarray, np.ndarray]:
        return self._draw(Task(K, sensitive), _ROWS["population"], derived_seed(self.digest, K))

    def bayes_accuracy(self, task: Task) -> float | None:
        """Given the true class's own coordinate, the other K lose to it independently: one integral."""
        K, shares = task.K, self.class_shares(task.as_tested)
        noise, weights = np.polynomial.hermite_e.hermegauss(200)
        lead, tilt = noise + SEPARATION, np.log(shares[K] / shares[0]) / SEPARATION
        sensitive_wins = np.exp(K * log_ndtr(lead + tilt))
        other_wins = np.exp((K - 1) * log_ndtr(lead) + log_ndtr(lead - tilt))
        return float(weights @ (shares[K] * sensitive_wins + (1 - shares[K]) * other_wins) / weights.sum())

    def _draw(self, task: Task, n: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        # A stream each for labels and noise, so that a smaller n's rows begin a larger n's.
        label_stream, noise_stream = np.random.default_rng(seed).spawn(2)
        y = np.searchsorted(np.cumsum(self.class_shares(task))[:-1], label_stream.random(n))
        features = noise_stream.standard_normal((n, self.feature_count(task.K)), dtype=np.float32)
        features[np.arange(n), y] += SEPARATION
        return features, y
