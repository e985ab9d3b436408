"""The manual's tables of results, as Markdown."""

import json
import math
from collections.abc import Iterable

import pandas as pd

from bench.reference import REMOVED, REMOVED_WITHOUT_SETS
from bench.stored import interval, is_clear, scores, signed, stored
from bench.timing import table
from cllbench.report.sections.comparison import SIZES, t_half_width
from cllbench.report.sections.price import rows_needed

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


def headline() -> str:
    rows = []
    for data in ("digits", "letter", "fashion-mnist", "banking77"):
        alone, shown = on_panel(name="unrecorded").loc[data], on_panel().loc[data]
        columns = alone[_papers_best(alone)], alone["cllbench"], shown["cllbench"], alone["supervised"]
        rows.append([PANEL[data], *(f"{column.mean():.1f}" for column in columns)])
    heading = ["Answers alone: the paper's best variant", "`cllbench`", "Shown sets too: `cllbench`"]
    return table(["Data", *heading, "With true labels"], rows)


def _in_order_of_tuning() -> dict[str, str]:
    held_out = {data: f"{PANEL[data]} (held out)" for data in HELD_OUT}
    return {data: name for data, name in PANEL.items() if data not in held_out} | held_out


def answers_alone() -> str:
    rows = []
    for data, name in _in_order_of_tuning().items():
        found = on_panel(name="unrecorded").loc[data]
        best, share = _papers_best(found), _gap_text(found)
        means = (f"{found[method].mean():.1f}" for method in ("cllbench", "supervised"))
        rows.append([name, f"{found[best].mean():.1f} `{best}`", *means, our_lead(found, best), share])
    return table(["Data", "Paper's best", "`cllbench`", "`supervised`", "Our lead", "Gap closed"], rows)


def rivals_without_sets() -> str:
    """The lead over the best other method on each set, and in F1 over the paper's `cl-relu`."""
    rows = []
    for data, name in _in_order_of_tuning().items():
        accuracy, f1 = (on_panel(score, "unrecorded").loc[data] for score in ("accuracy", "sensitive_f1"))
        leads = [f"{our_lead(found, _best_rival(found))} `{_best_rival(found)}`" for found in (accuracy, f1)]
        rows.append([name, leads[0], f"{f1['cllbench'].mean():.0f}", leads[1], our_lead(f1, "cl-relu")])
    return table(["Data", "Lead in accuracy", "F1 of `cllbench`", "Lead in F1", "over `cl-relu`"], rows)


def _best_rival(found: pd.DataFrame) -> str:
    return str(found.drop(columns=["cllbench", "supervised"]).mean().idxmax())


def panel() -> str:
    rows = []
    for data, name in PANEL.items():
        found = on_panel().loc[data]
        best, share = _papers_best(found), _gap_text(found)
        means = (f"{found[method].mean():.1f}" for method in _BESIDE_THE_PAPER)
        leads = (our_lead(found, method) for method in (best, "likelihood"))
        rows.append([name, f"{found[best].mean():.1f} `{best}`", *means, *leads, share])
    methods = ["Paper's best", *(f"`{method}`" for method in _BESIDE_THE_PAPER)]
    return table(["Data", *methods, "Our lead: over the paper's", "over `likelihood`", "Gap closed"], rows)


def rivals() -> str:
    """The lead over the best other method on each set, in accuracy and in the sensitive class's F1."""
    rows = []
    for data, name in PANEL.items():
        accuracy, f1 = on_panel().loc[data], on_panel("sensitive_f1").loc[data]
        leads = []
        for found in (accuracy, f1):
            best = _best_rival(found)
            repeated = found is accuracy and best == "likelihood"
            leads.append("" if repeated else f"{our_lead(found, best)} `{best}`")
        rows.append([name, leads[0], *(f"{f1[m].mean():.0f}" for m in ("cllbench", "supervised")), leads[1]])
    return table(["Data", "Lead in accuracy", "F1 of `cllbench`", "of `supervised`", "Lead in F1"], rows)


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
    return table([f"Of {len(leads)} points", "Accuracy: ahead", "behind", "F1: ahead", "behind"], rows)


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
        rows.append([f"{name}, K = {found['K'].max()}", found["L"].max(), *cells])
    return table(["Data", "Against L =", *(f"`{method}`" for method in methods)], rows)


def errors() -> str:
    """The change in accuracy, and the sensitive recall that is left: not told the error's rate, and told."""
    rows, rates = [], [(kind, rate) for kind in ("evasive", "careless") for rate in (0.05, 0.1)]
    for method in ("cllbench", "likelihood", "proden", "nrpr", "cl-relu", "cl"):
        cells = []
        for kind, rate in rates:
            accuracy, recall = (
                scores(kind, [kind, "told"], score)[method].groupby([kind, "told"]).mean()
                for score in ("accuracy", "sensitive_recall")
            )
            cells.append(
                ", ".join(
                    f"{signed(accuracy[rate, told] - accuracy[0, 'yes'], 0)} / {recall[rate, told]:.0f}"
                    for told in ("no", "yes")
                )
            )
        rows.append([f"`{method}`", f"{recall[0, 'yes']:.0f}", *cells])
    return table(["Method", "Recall without errors", *(f"{rate:.0%} {kind}" for kind, rate in rates)], rows)


def selection() -> str:
    """What each method gains over selecting by `caught`, and what selecting on test labels would add."""
    methods = ["cl", "cl-relu", "cl-released", "forward", "proden", "likelihood", "cllbench"]
    gains = {
        "`likelihood` over `caught`: accuracy": on_panel() - on_panel(name="caught"),
        "F1": on_panel("sensitive_f1") - on_panel("sensitive_f1", "caught"),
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


def ablation() -> str:
    return _ablation(ablated(), REMOVED, ["digits", "letter", "friedman", "skewed-digits", "duplicates"])


def ablation_without_sets() -> str:
    found = ablated(name="unrecorded/ablation")
    return _ablation(found, REMOVED_WITHOUT_SETS, ["digits", "vowel", "friedman", "skewed-digits"])


def _ablation(found: pd.DataFrame, removed: dict[str, str], sets: list[str]) -> str:
    rows = [
        [part, f"`{flag}`", *(interval(found.loc[data, part] - found.loc[data, "cllbench"]) for data in sets)]
        for part, flag in removed.items()
    ]
    return table(["Without the", "`--param`", *sets], rows)


def convolutional() -> str:
    cells = stored("cnn")
    means = 100 * cells.groupby("method")[["accuracy", "sensitive_f1"]].mean().sort_values("accuracy")
    first = 100 * cells.query("seed == 0").set_index("method")["accuracy"]
    seeds = cells["method"].value_counts()
    rows = [
        (f"`{method}`", seeds[method], f"{accuracy:.1f}", f"{first[method]:.1f}", f"{f1:.0f}")
        for method, accuracy, f1 in means.itertuples()
    ]
    return table(("Method", "Seeds", "Accuracy", "At seed 0", "Sensitive F1"), rows)


def fine_tuning() -> str:
    found, longer = scores("fine-tuning", ["vary_fine_tune"]), on_panel().loc["banking77", 0]
    columns = longer, found.loc[False, 0], found.loc[True, 0]
    rows = [(f"`{method}`", *(f"{column[method]:.1f}" for column in columns)) for method in _BESIDE_THE_PAPER]
    return table(("Method", "Frozen, 40 epochs", "Frozen, 3 epochs", "Fine-tuned, 3 epochs"), rows)
