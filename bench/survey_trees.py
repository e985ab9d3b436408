"""Boosted trees against `fit`'s default net, and the choice between them that `--model trees,mlp` makes.

    python bench/survey_trees.py digits letter nhanes.csv:depressed [--seeds 10] [--no-shown]

A name may end in its sensitive class. Each seed tests on a fifth of the rows, and conceals the rest at L = 1.
The table gives test accuracy in percent, and differences with half their 95% interval, paired by seed.
"""

import argparse

import numpy as np
from scipy.stats import sem, t

from cllbench import ConcealedLabels, conceal
from cllbench.data.datasets.catalogue import load_dataset
from cllbench.training.fitting import best_fit, fit_predictor, held_out
from cllbench.training.recipe import FitOptions


def main() -> None:
    parser = argparse.ArgumentParser(description="Trees, the default net, and the choice between them.")
    parser.add_argument("data", nargs="+")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--no-shown", action="store_true")
    arguments = parser.parse_args()
    print("| Data | `mlp` | `trees` | The choice | less `mlp` | Trees chosen |\n|---|" + "--:|" * 5)
    for name, _, sensitive in (spec.partition(":") for spec in arguments.data):
        data = load_dataset(name, None)
        K, X, results = len(data.classes) - 1, data.features, []
        code = data.classes.index(sensitive) if sensitive else K
        y = np.where(data.labels == code, K, data.labels - (data.labels > code))
        for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
            seen, test = held_out(len(y), 0.2, seed, "test")
            labels = conceal(y[seen], K=K, L=1, seed=seed)
            labels = ConcealedLabels(labels.answers, K=K, L=1) if arguments.no_shown else labels
            fits = [
                fit_predictor(X[seen], labels, FitOptions(model=model), seed, encoder=data.encoder)
                for model in ("mlp", "trees")
            ]
            fits.append(best_fit(fits))
            accuracies = [100 * np.mean(fit.predictor.scores(X[test]).argmax(1) == y[test]) for fit in fits]
            results.append([*accuracies, fits[-1].model == "trees"])
        net, trees, chosen, are_trees = np.array(results).T
        lead = f"{np.mean(chosen - net):+.1f} ± {t.ppf(0.975, len(net) - 1) * sem(chosen - net):.1f}"
        means = " | ".join(f"{scores.mean():.1f}" for scores in (net, trees, chosen))
        print(f"| {data.name} | {means} | {lead} | {are_trees.sum():.0f} of {len(net)} |", flush=True)


if __name__ == "__main__":
    main()
