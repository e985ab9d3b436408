"""The manual's tables of results, as Markdown, from the files that bench/reference.py keeps."""

import json
import math
from functools import cache
from pathlib import Path

import pandas as pd

from bench.reference import REMOVED
from bench.timing import table
from cllbench.report.comparison import t_half_width
from cllbench.report.price import rows_needed

RESULTS = Path(__file__).parents[1] / "results"
PAPER = ["cl", "cl-relu", "cl-abs", "cl-released", "cl-released-abs"]
# As the results name them, and as the manual does.
PANEL = {
    "digits": "digits",
    "penbased": "penbased",
    "letter": "letter",
    "segment": "segment",
    "vowel": "vowel",
    "nhanes": "NHANES",
    "fashion-mnist": "Fashion-MNIST",
    "cifar-10-jpeg": "CIFAR-10 (JPEG)",
    "banking77": "Banking77",
}
# A smaller gap, in points, is mostly noise.
LEAST_GAP = 2


@cache
def stored(name: str, file: str = "results.csv") -> pd.DataFrame:
    return pd.read_csv(RESULTS / name / file)


def scores(name: str, by: list[str], column: str = "accuracy") -> pd.DataFrame:
    """Percentages, with a row for each value of `by` and seed, and a column for each method."""
    return 100 * stored(name).pivot(index=[*by, "seed"], columns="method", values=column)


def number(value: float, form: str = ".1f") -> str:
    return format(value, "+z" + form[1:] if form.startswith("+") else "z" + form).replace("-", "−")


def interval(values: pd.Series, sign: str = "") -> str:
    return f"{number(values.mean(), sign + '.1f')} ± {t_half_width(values):.1f}"


def is_clear(lead: pd.Series) -> bool:
    return bool(lead.mean() > t_half_width(lead))


def papers_best(found: pd.DataFrame) -> str:
    return str(found[found.columns.intersection(PAPER)].mean().idxmax())


def gap_closed(found: pd.DataFrame) -> tuple[float, float] | None:
    """The percentage of the gap that `cllbench` closes, and half its interval by the delta method."""
    gain, gap = (found[method] - found[papers_best(found)] for method in ("cllbench", "supervised"))
    if gap.mean() < LEAST_GAP:
        return None
    share = gain.mean() / gap.mean()
    return 100 * share, 100 * t_half_width(gain - share * gap) / gap.mean()


def mean_gap_closed() -> tuple[float, float]:
    """Over the sets with a gap. They are independent, so their half-widths add in quadrature."""
    found = scores("panel", ["data"])
    shares, halves = zip(*filter(None, (gap_closed(found.loc[data]) for data in PANEL)), strict=True)
    return sum(shares) / len(shares), math.hypot(*halves) / len(shares)


def panel() -> str:
    rows = []
    for data, name in PANEL.items():
        found = scores("panel", ["data"]).loc[data]
        best, closed = papers_best(found), gap_closed(found)
        means = (number(found[method].mean()) for method in ("likelihood", "cllbench", "supervised"))
        leads = (interval(found["cllbench"] - found[method], "+") for method in (best, "likelihood"))
        share = "{:.0f} ± {:.0f}%".format(*closed) if closed else "no gap"
        rows.append([name, f"{number(found[best].mean())} `{best}`", *means, *leads, share])
    methods = ["Paper's best", "`likelihood`", "`cllbench`", "`supervised`"]
    return table(["Data", *methods, "Lead over the paper's", "Over `likelihood`", "Gap closed"], rows)


def rivals() -> str:
    """The best other method on each set, in accuracy and in the sensitive class's F1."""
    rows = []
    for data, name in PANEL.items():
        accuracy, f1 = (scores("panel", ["data"], score).loc[data] for score in ("accuracy", "sensitive_f1"))
        cells = []
        for found in (accuracy, f1):
            best = found.drop(columns=["cllbench", "supervised"]).mean().idxmax()
            cells.append(f"{interval(found['cllbench'] - found[best], '+')} `{best}`")
        rows.append([name, cells[0], number(f1["cllbench"].mean(), ".0f"), cells[1]])
    return table(["Data", "Lead in accuracy", "Sensitive F1", "Lead in F1"], rows)


def clear_losses(column: str) -> list[tuple[str, str]]:
    """Each set of the panel, and method without true labels, that clearly leads `cllbench` there."""
    found = scores("panel", ["data"], column).drop(columns="supervised")
    return [
        (data, method)
        for data in PANEL
        for method in found
        if is_clear(found.loc[data, method] - found.loc[data, "cllbench"])
    ]


def prices() -> str:
    """The rows needed at L = 1 over those at the largest L: for training alone, and with validation."""
    rows, methods = [], ("cl", "cl-relu", "likelihood", "cllbench")
    for name in ("digits", "letter"):
        found = stored(name).query("K == K.max()")
        means = found.groupby(["method", "L", "n"])[["accuracy", "n_validation"]].mean().reset_index("n")
        cells = []
        for method in methods:
            curves = [means.loc[method, L] for L in (1, found["L"].max())]
            target, factors = curves[0]["accuracy"].iloc[-1], []
            for weight in (0, 1):
                (most, _), (least, relation) = (
                    rows_needed(
                        (c["n"] + weight * c["n_validation"]).to_numpy(), c["accuracy"].to_numpy(), target
                    )
                    for c in curves
                )
                factors.append(f"{'≥ ' * (relation == '≤')}{most / least:.1f}")
            cells.append("{} ({})".format(*factors))
        rows.append([name, f"{found['L'].max()} ×", *cells])
    return table(["Data", "K/L grows", *(f"`{method}`" for method in methods)], rows)


def errors() -> str:
    """The accuracy lost to each error, and the sensitive recall that is left: not told its rate, and told."""
    rows, rates = [], [(kind, rate) for kind in ("evasive", "careless") for rate in (0.05, 0.1)]
    for method in ("cllbench", "likelihood", "proden", "nrpr", "cl-relu", "cl"):
        cells = []
        for kind, rate in rates:
            accuracy, recall = (
                scores(kind, [kind, "told"], score)[method].groupby([kind, "told"]).mean()
                for score in ("accuracy", "sensitive_recall")
            )
            changes = {told: accuracy[rate, told] - accuracy[0, "yes"] for told in ("no", "yes")}
            cells.append(
                ", ".join(f"{number(lost, '+.0f')}/{recall[rate, told]:.0f}" for told, lost in changes.items())
            )
        rows.append([f"`{method}`", f"{recall[0, 'yes']:.0f}", *cells])
    return table(["Method", "Recall without errors", *(f"{rate:.0%} {kind}" for kind, rate in rates)], rows)


def ablated() -> pd.DataFrame:
    """Accuracies by data set and seed, with a column for each method and for each part taken out."""
    found = stored("ablation")
    flags = found["param_overrides"].dropna().map(json.loads)
    parts = {flag.partition("=")[0]: part for part, flag in REMOVED.items()}
    named = found.assign(method=flags.map(lambda flag: parts[next(iter(flag))]).combine_first(found["method"]))
    return 100 * named.pivot(index=["data", "seed"], columns="method", values="accuracy")


def ablation() -> str:
    found, sets = ablated(), ["digits", "letter", "friedman", "skewed-digits", "duplicates"]
    names = {part: f"{part}, `{flag}`" for part, flag in REMOVED.items()} | {"likelihood": "all: `likelihood`"}
    rows = [
        [name, *(interval(found.loc[data, part] - found.loc[data, "cllbench"], "+") for data in sets)]
        for part, name in names.items()
    ]
    return table(["Without", *sets], rows)
