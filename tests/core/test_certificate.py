"""The certificate and its intervals under general designs."""

import numpy as np
import pytest
from scipy import stats

from cllbench import ConcealedLabels, certify, conceal
from cllbench.mechanism.intervals import bernstein_half_width, betting_interval
from cllbench.mechanism.labels import error_terms
from tests.core.designs import BOTH, DESIGNS, K, every_design


def misses(stated, *, told, with_sets, n, surveys, delta=0.2, error=0.1):
    random, count = np.random.default_rng(0), 0
    for survey in range(surveys):
        y = random.integers(K + 1, size=n)
        predicted = (y + (random.random(n) < error) * random.integers(1, K + 1, size=n)) % (K + 1)
        labels = conceal(y, K=K, seed=survey, **stated)
        design = labels.design if told else labels.design.without_errors()
        kept = ConcealedLabels(labels.answers, shown=labels.shown if with_sets else None, design=design)
        found = certify(predicted, kept, delta=delta)
        # It is never wider than the plain Bernstein interval of the same terms.
        terms, (low, high) = error_terms(predicted, kept), design.error_range(with_shown=with_sets)
        assert found.upper - found.lower < 2.001 * bernstein_half_width(
            terms.var(ddof=1), n, high - low, delta
        )
        count += not found.lower <= error <= found.upper
    return count


@every_design
@pytest.mark.parametrize("with_sets", [True, False])
def test_the_certificate_covers_when_told_the_rates(stated, with_sets):
    count = misses(stated, told=True, with_sets=with_sets, n=1000, surveys=200)
    assert stats.binomtest(count, 200, 0.2, alternative="greater").pvalue > 0.01


@pytest.mark.parametrize("name", [name for name, stated in DESIGNS.items() if stated.keys() & BOTH.keys()])
def test_the_certificate_misses_when_it_is_not(name):
    assert misses(DESIGNS[name], told=False, with_sets=True, n=5000, surveys=20) >= 18


def test_the_certificate_is_exact_for_unequal_sizes():
    labels = conceal(np.zeros(100), K=K, L=[1, 2], seed=0)
    assert certify(np.zeros(100), labels).upper == pytest.approx(K / 1.5 * (1 - 0.025 ** (1 / 100)))


@pytest.mark.parametrize("n", [1, 10, 200])
def test_the_betting_interval_covers_every_binomial_rate(n):
    ends = np.array(
        [betting_interval(np.where(np.arange(n) < k, 3.0, -1.0), -1, 3, 0.1) for k in range(n + 1)]
    )
    rates = np.linspace(0, 1, 201)[:, None]
    chances, mean = stats.binom.pmf(np.arange(n + 1), n, rates), 4 * rates - 1
    assert (chances * (ends[:, 0] > mean)).sum(1).max() <= 0.05
    assert (chances * (ends[:, 1] < mean)).sum(1).max() <= 0.05
    assert np.ptp(ends[n // 2]) < 4 * 3.2 / np.sqrt(n)
