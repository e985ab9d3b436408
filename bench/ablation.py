"""A plug-in: `cllbench` with one part removed, other methods with its noise, and two awkward tables.

docs/cllbench-method.md has the command that trains them. Run as a script, it prints that page's tables:

    python bench/ablation.py results/ablation/results.csv
"""

import sys
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import stdtrit
from sklearn.datasets import load_digits, make_friedman1
from torch import Tensor

from cllbench import conceal, register_dataset
from cllbench.methods.diffusion import Diffusion, DiffusionOptions
from cllbench.methods.objective import Batch, Context, Loss, Member
from cllbench.methods.registry import METHODS
from cllbench.methods.softmax import CROSS_ENTROPY

OWN = METHODS["cllbench"]
REMOVED = {
    "no-warm-up": DiffusionOptions(warm_up=0),
    "no-metric": DiffusionOptions(metric_rounds=0),
    "no-outputs": DiffusionOptions(output_weight=0),
    "no-noise": DiffusionOptions(noise=0),
}
GIVEN_NOISE = ("likelihood", "cl-abs", "supervised")


class NoiseAlone(Diffusion):
    """Another method's loss on the inputs of `cllbench`."""

    def __init__(self, members: Sequence[Member], context: Context) -> None:
        # The graph needs no label, and the beliefs go unused, so any valid labels serve. The noise is as at
        # L = 1, since `supervised` has L = K and would get none.
        own = Loss(Diffusion, DiffusionOptions(steps=0))
        unused = [conceal(member.labels.answers, K=member.labels.K, L=1, seed=0) for member in members]
        super().__init__(
            [replace(m, loss=own, labels=u) for m, u in zip(members, unused, strict=True)], context
        )
        others = [replace(member, loss=member.loss.options) for member in members]
        self.other = others[0].loss.objective(others, context)

    def step(self, outputs: Tensor, batch: Batch, gradient: Tensor, totals: Tensor) -> None:
        self.other.step(outputs, batch, gradient, totals)


for name, options in REMOVED.items():
    losses = {CROSS_ENTROPY: Loss(Diffusion, options)}
    METHODS[name] = replace(OWN, name=name, summary="cllbench less one part", losses=losses)

for base in map(METHODS.__getitem__, GIVEN_NOISE):
    name, (phi, loss) = f"{base.name}+noise", next(iter(base.losses.items()))
    METHODS[name] = replace(
        base,
        name=name,
        summary=f"{base.name} with the input noise of cllbench",
        losses={phi: Loss(NoiseAlone, loss)},
        exclusive=True,
        version=f"{base.version}+{OWN.version}",
    )


@register_dataset("friedman")
def friedman() -> tuple[np.ndarray, np.ndarray]:
    """Friedman's first regression problem cut into five unequal bands: no clusters, five idle columns."""
    features, values = make_friedman1(5000, 10, noise=1, random_state=0)
    return features, np.digitize(values, np.quantile(values, [0.15, 0.4, 0.7, 0.9]))


@register_dataset("skewed-digits")
def skewed_digits() -> tuple[np.ndarray, np.ndarray]:
    """Digits as a table, thinned so that 0 is about ten times as common as the sensitive 9."""
    features, labels = load_digits(return_X_y=True)
    kept = np.random.default_rng(0).random(len(labels)) < np.geomspace(1, 0.1, 10)[labels]
    return features[kept], labels[kept]


def tables(path: str) -> str:
    """Markdown: accuracies, differences with paired 95% t intervals, and the sensitive class's scores."""
    results = pd.read_csv(path)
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

    pairs = [(OWN.name, other) for other in ("likelihood", "likelihood+noise", *REMOVED)]
    pairs += [(f"{base}+noise", base) for base in GIVEN_NOISE]
    shown = ("cl-abs", "likelihood", OWN.name, "supervised")
    means = {f"`{m}`": [f"{accuracy.loc[data, m].mean():.1f}" for data in names] for m in shown}
    leads = {f"`{a}` − `{b}`": [difference(data, a, b) for data in names] for a, b in pairs}
    found = {f"`{m}`": [sensitive(data, m) for data in names] for m in ("likelihood", OWN.name)}
    titles = "accuracy, %", "difference, points", "recall / precision, %"
    return "\n\n".join(map(table, titles, (means, leads, found)))


if __name__ == "__main__":
    print(tables(sys.argv[1]))
