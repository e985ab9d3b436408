"""How often the intervals of `shares` and `regress` cover, over surveys drawn from a labelled table.

    python bench/survey_estimates.py nhanes.csv --sensitive depressed --L 2 --by Gender \\
        --on Gender,Age,Poverty,SleepTrouble --weights nhanes-sampling.csv [--surveys 1000]
    python bench/survey_estimates.py digits --sensitive 9 --L 1

Each survey draws as many rows as the table has, with replacement, and conceals them. The truth is the table's
own value. With --same-rows each survey takes every row once, so that no row has a copy for the guide model to
learn from; the sampling variance of the true labels is then absent.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from cllbench import conceal
from cllbench.data.datasets.catalogue import load_dataset
from cllbench.mechanism.waves import Waves
from cllbench.survey.estimates import Sample
from cllbench.survey.regression import Fitting, log_odds_ratios
from cllbench.survey.sampling import Sampling
from cllbench.training.guide import cross_fitted

DELTA = 0.05


def labelled(data: str, sensitive: str) -> tuple[np.ndarray, np.ndarray, int]:
    """The features, the classes with the sensitive one last, and K."""
    dataset = load_dataset(data, None)
    K, code = len(dataset.classes) - 1, dataset.classes.index(sensitive)
    y = np.where(dataset.labels == code, K, dataset.labels - (dataset.labels > code))
    return dataset.features, y, K


class Population:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.X, self.y, self.K = labelled(arguments.data, arguments.sensitive)
        self.weights = {"": None}
        if arguments.weights:
            self.weights["weighted "] = pd.read_csv(arguments.weights).weight.to_numpy()
        table = pd.read_csv(arguments.data) if arguments.by or arguments.on else None
        self.groups = {"all": np.ones(len(self.y), bool)}
        if arguments.by:
            self.groups |= {
                name: rows.to_numpy() for name, rows in pd.get_dummies(table[arguments.by]).items()
            }
        self.odds_ratios = {}
        if arguments.on:
            columns = table[arguments.on.split(",")]
            self.complete = columns.notna().all(axis=1).to_numpy()
            self.covariates = pd.get_dummies(columns, prefix_sep="=", drop_first=True).astype(float).fillna(0)
            for kind, weights in self.weights.items():
                own = None if weights is None else weights[self.complete] / weights.mean()
                model = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-10)
                model.fit(self.covariates[self.complete], self.y[self.complete] == self.K, own)
                self.odds_ratios[kind] = np.exp(model.coef_[0])

    def intervals(self, rows, labels, guide) -> Iterator[tuple[str, float, float, float, float]]:
        """Each quantity's name, true value, estimate and interval."""
        for kind, weights in self.weights.items():
            sampling = Sampling(len(rows), None if weights is None else weights[rows])
            sample = Sample(Waves.of(labels), sampling, guide=guide)
            for group, members in self.groups.items():
                counts = np.bincount(self.y, members * (1 if weights is None else weights))
                found = np.array([counts / counts.sum(), *sample.shares(DELTA, members[rows])])
                yield f"{kind}sensitive share, {group}", *found[:, -1]
                for code in range(self.K):
                    yield f"other {kind}{group} {code}", *found[:, code]
            if self.odds_ratios:
                covariates, targets = (
                    self.covariates.to_numpy()[rows],
                    sample.vectors.map(lambda t: t[:, -1:]),
                )
                for name, fitting in (("odds ratio", Fitting()), ("efficient odds ratio", Fitting(True))):
                    logs = log_odds_ratios(covariates, targets, sample, self.complete[rows], fitting)
                    found = np.exp(logs.interval(DELTA))
                    for term, *values in zip(self.covariates, self.odds_ratios[kind], *found, strict=True):
                        yield f"{kind}{name}, {term}", *values


def report(results: dict[str, list[list]]) -> None:
    """An odds ratio's error is that of its logarithm. A survey with no finite interval is left out."""
    print("| quantity | truth | covered | median width | root mean square error | no interval |")
    print("|---|" + "--:|" * 5)
    others = []
    for name, runs in results.items():
        finite = np.isfinite(runs).all(1)
        truth, estimate, lower, upper = np.array(runs)[finite].T
        covered = ((lower <= truth) & (truth <= upper)).mean()
        if "other" in name:
            others.append(covered)
            continue
        errors = np.log(estimate / truth) if "odds ratio" in name else estimate - truth
        figures = f"{np.median(upper - lower):.4f} | {np.sqrt(np.mean(errors**2)):.4f} | {np.sum(~finite)}"
        print(f"| {name} | {truth[0]:.4f} | {covered:.1%} | {figures} |")
    print(f"| the worst of {len(others)} other shares | | {min(others):.1%} | | | |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Coverage of shares and odds ratios.")
    parser.add_argument("data")
    parser.add_argument("--sensitive", required=True)
    parser.add_argument("--L", type=int, default=1)
    parser.add_argument("--by")
    parser.add_argument("--on")
    parser.add_argument("--weights", help="a table with a column `weight`, row for row")
    parser.add_argument("--same-rows", action="store_true")
    parser.add_argument("--no-guide", action="store_true", help="skip the guide model, which takes the time")
    parser.add_argument("--surveys", type=int, default=1000)
    arguments = parser.parse_args()
    population, results = Population(arguments), defaultdict(list)
    n = len(population.y)
    for seed in range(arguments.surveys):
        rows = np.arange(n) if arguments.same_rows else np.random.default_rng([seed, 1]).integers(n, size=n)
        labels = conceal(population.y[rows], K=population.K, L=arguments.L, seed=seed)
        guides = {"": None}
        if not arguments.no_guide:
            guides["guided "] = cross_fitted(population.X[rows], labels, seed)
        for kind, guide in guides.items():
            for name, *values in population.intervals(rows, labels, guide):
                results[kind + name].append(values)
        if (seed + 1) % 100 == 0 or seed + 1 == arguments.surveys:
            print(f"\nafter {seed + 1} surveys")
            report(results)


if __name__ == "__main__":
    main()
