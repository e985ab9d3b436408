"""ReLU nets with one hidden layer. No optimum is certain here, so every figure is an estimate."""

import numpy as np

from theory.claims import ESTIMATE, LOWER_ESTIMATE
from theory.classes.ascent import Parameters, Schedule
from theory.classes.base import Fit, Outcome, Problem
from theory.names import METHODS
from theory.population import Sampler, true_weights

_RESTARTS = 2
_SEARCH = Schedule(steps=800, first=0.3, last=0.1, momentum=0.5)
_POLISH = Schedule(steps=300, first=0.1, last=1e-3, momentum=0.8)
_FIT = Schedule(steps=80, first=0.3, last=2e-3, momentum=0.5)
_GAIN_STEPS = 20
# With a kinked φ, a fit from the best net can miss errors under this size that a longer one finds.
_FINEST_ERROR = 3e-4


class Mlp(Problem):
    error_kind, supremum_kind = ESTIMATE, LOWER_ESTIMATE
    default_repeats = 5

    def solve_population(self) -> np.ndarray:
        start = self.function_class.nets.random(
            _RESTARTS, self.population.K + 1, np.random.default_rng(self.seed)
        )
        weights = true_weights(self.population)[None]
        risks, layers = self.descend(start, weights.repeat(_RESTARTS, 0), _SEARCH)
        risk, self.best = self.descend([layer[risks.argmin()][None] for layer in layers], weights, _POLISH)
        # A control: what one fit still gains on the population itself is not the doing of any sample.
        control, _ = self.descend(self.best, weights, _FIT)
        self.resolution = max(_FINEST_ERROR, 5 * float(risk[0] - control[0]))
        return self.outputs(self.best)[0]

    def fit(self, weights: np.ndarray, n: int) -> Fit:
        (outputs,) = self.outputs(self._from_best(weights[None], _FIT)[1])
        return Fit(self.error_of(outputs), np.nan, lambda: outputs)

    def gains(self, weights: np.ndarray, n: int) -> np.ndarray:
        # The signs move the minimum by a distance that falls as 1/√n.
        first = float(np.clip(20 / np.sqrt(n), 1e-3, 1))
        reached, _ = self._from_best(weights, Schedule(_GAIN_STEPS, first, first / 15, momentum=0.4))
        return np.maximum((weights * self.best_losses).sum((1, 2)) - reached, 0)

    def measure(self, sampler: Sampler, index: int) -> Outcome:
        """Measure one sample, with both fits in one stack."""
        sample = sampler.sample(index)
        _, layers = self._from_best(
            np.stack([sample.row_weights(sample.estimator(m)) for m in METHODS]), _FIT
        )
        errors = [self.error_of(outputs) for outputs in self.outputs(layers)]
        return Outcome(np.array(errors), self.deviations(sampler, index), (np.nan, np.nan))

    def _from_best(self, weights: np.ndarray, schedule: Schedule) -> tuple[np.ndarray, Parameters]:
        """Descend from the best net, so that an error is the sample's doing, not a poor local minimum's."""
        return self.descend([layer.expand(len(weights), -1, -1) for layer in self.best], weights, schedule)

    def descend(
        self, start: Parameters, weights: np.ndarray, schedule: Schedule
    ) -> tuple[np.ndarray, Parameters]:
        values, layers = self.function_class.nets.raise_risk(
            start, -weights, self.population, self.margin, schedule
        )
        return -values, layers

    def outputs(self, layers: Parameters) -> np.ndarray:
        """Return the nets' outputs, (members, rows, K+1)."""
        return self.function_class.nets.forward(layers).mT.double().cpu().numpy()
