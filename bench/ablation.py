"""The ablation of `cllbench`: each part removed through its parameters, on five data sets.

    python bench/ablation.py train results/local/ablation
    python bench/ablation.py tables results/local/ablation/results.csv

The second prints the tables of docs/cllbench-method.md.
"""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
from scipy.special import stdtrit
from sklearn.datasets import load_digits, make_friedman1

import cllbench

REMOVED = {
    "no-warm-up": {"warm_up": [0.0]},
    "no-metric": {"metric_rounds": [0]},
    "no-outputs": {"output_weight": [0.0]},
    "no-beliefs": {"steps": [0]},
    "no-noise": {"noise": [0.0]},
}
METHODS = ("cl-abs", "likelihood", "cllbench", "supervised")
GRID = {"data": "digits,letter,gaussian,friedman,skewed-digits", "first_seed": 20, "seeds": 10}


@cllbench.register_dataset("friedman")
def friedman() -> tuple[np.ndarray, np.ndarray]:
    """Friedman's first regression problem cut into five unequal bands: no clusters, five idle columns."""
    features, values = make_friedman1(5000, 10, noise=1, random_state=0)
    return features, np.digitize(values, np.quantile(values, [0.15, 0.4, 0.7, 0.9]))


@cllbench.register_dataset("skewed-digits")
def skewed_digits() -> tuple[np.ndarray, np.ndarray]:
    """Digits as a table, thinned so that 0 is about ten times as common as the sensitive 9."""
    features, labels = load_digits(return_X_y=True)
    kept = np.random.default_rng(0).random(len(labels)) < np.geomspace(1, 0.1, 10)[labels]
    return features[kept], labels[kept]


def train(out: str) -> None:
    for overrides in REMOVED.values():
        cllbench.run(method="cllbench", param=overrides, out=out, **GRID)
    cllbench.run(method=METHODS, out=out, **GRID)
    subprocess.run([sys.executable, "-m", "cllbench", "report", out, "--all"], check=True)


def tables(path: str) -> str:
    """Markdown: accuracies, differences with paired 95% t intervals, and the sensitive class's scores."""
    results = pd.read_csv(path)
    removed = results["param_overrides"].map({json.dumps(own): name for name, own in REMOVED.items()})
    results["method"] = removed.fillna(results["method"])
    accuracy = 100 * results.pivot(index=["data", "seed"], columns="method", values="accuracy")
    names = [*results["data"].unique(), "mean"]
    accuracy = pd.concat([accuracy, pd.concat({"mean": accuracy.groupby("seed").mean()})])

    def table(title: str, rows: dict[str, list[str]]) -> str:
        lines = [[title, *names], ["---"] * (len(names) + 1), *([row, *rows[row]] for row in rows)]
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)

    def difference(data: str, first: str, second: str) -> str:
        paired = accuracy.loc[data, first] - accuracy.loc[data, second]
        return f"{paired.mean():+.1f} ± {stdtrit(len(paired) - 1, 0.975) * paired.sem():.1f}"

    def sensitive(data: str, method: str) -> str:
        cells = results[(results["method"] == method) & ((results["data"] == data) | (data == "mean"))]
        return " / ".join(
            f"{100 * cells[f'sensitive_{score}'].mean():.0f}" for score in ("recall", "precision")
        )

    pairs = [*(("cllbench", other) for other in ("likelihood", *REMOVED)), ("no-beliefs", "likelihood")]
    means = {f"`{m}`": [f"{accuracy.loc[data, m].mean():.1f}" for data in names] for m in METHODS}
    leads = {f"`{a}` − `{b}`": [difference(data, a, b) for data in names] for a, b in pairs}
    found = {f"`{m}`": [sensitive(data, m) for data in names] for m in ("likelihood", "cllbench")}
    titles = "accuracy, %", "difference, points", "recall / precision, %"
    return "\n\n".join(map(table, titles, (means, leads, found)))


if __name__ == "__main__":
    command, path = sys.argv[1:]
    if command == "train":
        train(path)
    else:
        print(tables(path))
