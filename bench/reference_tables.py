"""The manual's tables of results, as Markdown."""

import json
import math
from collections.abc import Iterable

import pandas as pd

from bench.reference import REMOVED_WITHOUT_SETS
from bench.stored import interval, is_clear, scores, signed, stored
from bench.timing import table
from cllbench.report.sections.comparison import SIZES, t_half_width
from cllbench.report.sections.price import rows_needed
from cllbench.report.text import number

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
# These played no part in tuning `cllbench` for answers alone.
HELD_OUT = ("penbased", "cifar-10-jpeg", "banking77")
# A smaller gap, in points, is mostly noise.
_LEAST_GAP = 2
_BESIDE_THE_PAPER = ["likelihood", "cllbench", "supervised"]


def on_panel(column: str = "accuracy", name: str = "panel") -> pd.DataFrame:
    return scores(name, ["data"], column)


def on_grids(column: str = "accuracy") -> pd.DataFrame:
    return pd.concat({name: scores(name, SIZES, column) for name in ("digits", "letter")}, names=["data"])


def our_lead(found: pd.DataFrame, other: str = "likelihood") -> str:
    return interval(found["cllbench"] - found[other])


def _papers_best(found: pd.DataFrame) -> str:
    return str(found[PAPER].mean().idxmax())


def gap_closed(found: pd.DataFrame, start: str | None = None) -> tuple[float, float] | None:
    """The percentage of the gap that `cllbench` closes, and half its interval by the delta method.

    The gap runs from the method `start`, or else from the paper's best.
    """
    gain, gap = (found[method] - found[start or _papers_best(found)] for method in ("cllbench", "supervised"))
    if gap.mean() < _LEAST_GAP:
        return None
    share = gain.mean() / gap.mean()
    return 100 * share, 100 * t_half_width(gain - share * gap) / gap.mean()


def _gap_text(found: pd.DataFrame) -> str:
    closed = gap_closed(found)
    return "{:.0f} ± {:.0f}%".format(*closed) if closed else "small gap"


def gaps_closed(name: str = "panel", sets: Iterable[str] = PANEL) -> tuple[pd.Series, float]:
    """The share on each set with a gap, and half their mean's interval: independent errors, in quadrature."""
    closed = (gap_closed(on_panel(name=name).loc[data]) for data in sets)
    shares, halves = zip(*filter(None, closed), strict=True)
    return pd.Series(shares), math.hypot(*halves) / len(shares)


def clear_losses(name: str) -> list[bool]:
    """For each score, data set and other method: whether `cllbench` is clearly behind."""
    return [
        is_clear(found[method] - found["cllbench"])
        for score in ("accuracy", "sensitive_f1")
        for _, found in on_panel(score, name).groupby("data")
        for method in found.dropna(axis=1).columns.drop(["cllbench", "supervised"])
    ]


def _headline_row(data: str, model: str, alone: pd.DataFrame, shown: pd.DataFrame, ours: str) -> list[str]:
    # One seed's estimate of the leak can be thousands of times another's.
    rises = stored("audit").query("data == @data").groupby("recorded")["leak_odds"].median()
    papers = alone.reindex(columns=PAPER).mean().max()
    return [
        PANEL[data] + " †" * (data in HELD_OUT),
        f"`{model}`",
        "–" if pd.isna(papers) else f"{papers:.1f}",
        f"{alone[ours].mean():.1f}",
        f"{rises['no']:.2f}",
        f"{shown[ours].mean():.1f}",
        number(float(f"{rises['yes']:.2g}")),
        f"{shown['supervised'].mean():.1f}",
    ]


def headline() -> str:
    rows = [
        _headline_row(data, "mlp", on_panel(name="unrecorded").loc[data], on_panel().loc[data], "cllbench")
        for data in ("digits", "letter", "penbased", "banking77", "fashion-mnist")
    ]
    nets = scores("unrecorded/cnn", []), scores("cnn", [])
    rows.append(_headline_row("fashion-mnist", "cnn", *nets, "cllbench"))
    trees = scores("trees", ["data", "recorded"]).loc["segment"]
    rows.append(_headline_row("segment", "trees", trees.loc["no"], trees.loc["yes"], "likelihood"))
    alone = ["Answers alone: the paper's best", "Answers alone: ours", "Leak"]
    return table(["Data", "Model", *alone, "With shown sets: ours", "Leak", "True labels"], rows)


def _in_order_of_tuning() -> dict[str, str]:
    held_out = {data: f"{PANEL[data]} (held out)" for data in HELD_OUT}
    return {data: name for data, name in PANEL.items() if data not in held_out} | held_out


def answers_alone() -> str:
    rows = []
    for data, name in _in_order_of_tuning().items():
        found = on_panel(name="unrecorded").loc[data]
        best, share = _papers_best(found), _gap_text(found)
        means = (f"{found[method].mean():.1f}" for method in ("cllbench", "supervised"))
        rows.append([name, f"`{best}`", f"{found[best].mean():.1f}", *means, our_lead(found, best), share])
    return table(
        ["Data", "Paper's best", "Its accuracy", "`cllbench`", "`supervised`", "Our lead", "Gap closed"], rows
    )


def panel() -> str:
    rows = []
    for data, name in PANEL.items():
        found = on_panel().loc[data]
        means = (f"{found[method].mean():.1f}" for method in (_papers_best(found), *_BESIDE_THE_PAPER))
        rows.append([name, *means, our_lead(found), _gap_text(found)])
    methods = ["Paper's best", *(f"`{method}`" for method in _BESIDE_THE_PAPER)]
    return table(["Data", *methods, "Our lead over `likelihood`", "Gap closed"], rows)


def duels() -> str:
    """At how many grid points the first method is clearly ahead of the second, and clearly behind."""
    rows = []
    pairs = [("cllbench", "likelihood"), ("cllbench", "proden"), ("likelihood", "cl-relu")]
    for first, second in [*pairs, ("cl-relu", "forward"), ("cl-relu", "cl-released"), ("cl", "cl-released")]:
        counts = []
        for found in (on_grids(), on_grids("sensitive_f1")):
            leads = (found[first] - found[second]).groupby(["data", *SIZES])
            counts += [sum(is_clear(sign * lead) for _, lead in leads) for sign in (1, -1)]
        rows.append([f"`{first}` against `{second}`", *counts])
    return table([f"Of {len(leads)} points", "Ahead in accuracy", "Behind", "Ahead in F1", "Behind"], rows)


def prices() -> str:
    """The training rows needed at L = 1 over those at the largest L."""
    rows, methods = [], ("cl", "cl-relu", "likelihood", "cllbench")
    for name in ("digits", "letter"):
        found, cells = stored(name).query("K == K.max()"), []
        means = found.groupby(["method", "L", "n"])["accuracy"].mean()
        for method in methods:
            curves = [means.loc[method, L] for L in (1, found["L"].max())]
            (most, _), (least, relation) = (
                rows_needed(curve.index.to_numpy(), curve.to_numpy(), curves[0].iloc[-1]) for curve in curves
            )
            cells.append(f"{'≥ ' * (relation == '≤')}{most / least:.1f}")
        rows.append([name, found["K"].max(), found["L"].max(), *cells])
    return table(["Data", "K", "Larger L", *(f"`{method}`" for method in methods)], rows)


def selection() -> str:
    """What each method gains over selecting by `caught`, and what selecting on test labels would add."""
    methods = ["cl", "cl-relu", "cl-released", "forward", "proden", "likelihood", "cllbench"]
    gains = {
        "`likelihood` over `caught`: accuracy": on_panel() - on_panel(name="caught"),
        "`likelihood` over `caught`: F1": on_panel("sensitive_f1") - on_panel("sensitive_f1", "caught"),
        "Test labels over `likelihood`: accuracy": on_panel("oracle") - on_panel(),
    }
    rows = [[name, *map(signed, gain[methods].groupby("data").mean().mean())] for name, gain in gains.items()]
    return table(["Mean over the panel", *(f"`{method}`" for method in methods)], rows)


def ablated(column: str = "accuracy", name: str = "ablation") -> pd.DataFrame:
    """Percentages by data set and seed, with a column for each method and for each part taken out."""
    found = stored(name)
    parts = {flag.partition("=")[0]: part for part, flag in REMOVED_WITHOUT_SETS.items()}
    removed = found["param_overrides"].dropna().map(lambda text: parts[next(iter(json.loads(text)))])
    named = found.assign(method=removed.combine_first(found["method"]))
    return 100 * named.pivot(index=["data", "seed"], columns="method", values=column)


def convolutional() -> str:
    rows = []
    for name, setting in (("unrecorded/cnn", "answers alone"), ("cnn", "shown sets")):
        cells = stored(name)
        means = 100 * cells.groupby("method")[["accuracy", "sensitive_f1"]].mean().sort_values("accuracy")
        seeds = cells["method"].value_counts()
        for method, accuracy, f1 in means.itertuples():
            seen = "true labels" if method == "supervised" else setting
            rows.append((seen, f"`{method}`", seeds[method], f"{accuracy:.1f}", f"{f1:.0f}"))
    return table(("From", "Method", "Seeds", "Accuracy", "Sensitive F1"), rows)


def fine_tuning() -> str:
    found, longer = scores("fine-tuning", ["vary_fine_tune"]), on_panel().loc["banking77", 0]
    columns = longer, found.loc[False, 0], found.loc[True, 0]
    rows = [(f"`{method}`", *(f"{column[method]:.1f}" for column in columns)) for method in _BESIDE_THE_PAPER]
    return table(("Method", "Frozen, 40 epochs", "Frozen, 3 epochs", "Fine-tuned, 3 epochs"), rows)
