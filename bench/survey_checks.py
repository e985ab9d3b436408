"""How often the tests for leaks raise a false alarm, and the intervals of a model's quality cover.

    python bench/survey_checks.py [--surveys 2000]

The features are the true class and a noisy copy of it. Coverage is among the surveys that give an interval.
"""

import argparse

import numpy as np

from cllbench import conceal
from cllbench.mechanism.leaks import LeakTests
from cllbench.mechanism.waves import Waves
from cllbench.survey.certifying import assess
from cllbench.survey.estimates import Sample

# K, L, the sensitive share, the model's error, and the rows.
SURVEYS = [(9, 1, 0.1, 0.1, 360), (9, 3, 0.02, 0.02, 1000), (4, 2, 0.3, 0.5, 100), (3, 2, 0.08, 0.4, 2000)]


def main() -> None:
    parser = argparse.ArgumentParser(description="False alarms, and coverage of recall and precision.")
    parser.add_argument("--surveys", type=int, default=2000)
    surveys, random = parser.parse_args().surveys, np.random.default_rng(0)
    print("| K | L | sensitive | error | rows | false alarms | recall | precision |\n|" + "--:|" * 8)
    for K, L, share, error, n in SURVEYS:
        alarms, covered = 0, ([], [])
        # A wrong prediction is any other class, each as likely.
        found = share * (1 - error)
        truths = 1 - error, found / (found + (1 - share) * error / K)
        for _ in range(surveys):
            y = random.choice(K + 1, n, p=[(1 - share) / K] * K + [share])
            predicted = (y + (random.random(n) < error) * random.integers(1, K + 1, n)) % (K + 1)
            labels = conceal(y, K=K, L=L, seed=int(random.integers(2**63)))
            tests, features = LeakTests(labels), (y, y + random.normal(size=n))
            if any([tests.predictions(predicted), *(tests.feature(x, len(features)) for x in features)]):
                alarms += 1
                continue
            result = assess(Sample.of(Waves.of(labels)), predicted, np.ones(n, bool), 0.05)
            for own, truth, estimate in zip(covered, truths, (result.recall, result.precision), strict=True):
                own += [estimate.lower <= truth <= estimate.upper] if estimate else []
        rates = " | ".join(f"{np.mean(own):.1%}" for own in covered)
        print(f"| {K} | {L} | {share:.0%} | {error:.0%} | {n:,} | {alarms} | {rates} |", flush=True)


if __name__ == "__main__":
    main()
