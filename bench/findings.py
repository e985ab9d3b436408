"""What the manual says of the stored results: python -m bench.findings

It prints the tables and phrases that each page must hold word for word. tests/test_findings.py checks them.
"""

from collections.abc import Iterator

import pandas as pd

from bench import privacy_tables as privacy
from bench import reference_tables as tables
from bench import theory_tables as theory
from bench.reference_tables import HELD_OUT, PANEL, ablated, on_grids, on_panel, our_lead
from bench.stored import interval, is_clear, scores, stored
from cllbench.report.sections.comparison import is_covered


def _careless(column: str) -> pd.DataFrame:
    return scores("careless", ["careless", "told"], column)


def _rise_on_nhanes() -> str:
    alone, shown = (privacy.leak("nhanes", kind, "odds")[2] for kind in (privacy.ALONE, privacy.SHOWN))
    return f"from {alone:.0f} to {shown:.0f}"


def _behind(name: str) -> str:
    losses = tables.clear_losses(name)
    return f"clearly behind in {sum(losses)} of {len(losses)} comparisons"


def readme() -> Iterator[str]:
    yield tables.headline()
    shares, _ = tables.gaps_closed("unrecorded")
    yield f"closes {shares.mean():.0f}% of the gap"
    yield f"With the shown sets it closes {tables.gaps_closed()[0].mean():.0f}%"
    recall = _careless("sensitive_recall")["cllbench"].groupby(["careless", "told"]).mean()
    yield f"from {recall[0, 'yes']:.0f}% to {recall[0.05, 'no']:.0f}%"
    yield f"Stating the rate restores it to {recall[0.05, 'yes']:.0f}%"
    linear = theory.hardest(theory.points())
    slack = round(theory.slack(linear, "theorem5")[10**6], -3)
    yield f"the bound is {slack:,.0f} times the error's 95% quantile"
    paired = theory.slack(linear, "paired_tail")
    yield f"is {paired[10**6]:.1f} times that quantile, and {paired[1000]:.1f} times at a thousand rows"
    net = theory.largest_nets().loc["pac-bayes-learned", "mlp"]
    yield f"error by {net['value']:.2f}, where its test error is {net['test_error']:.2f}"


def _answers_alone() -> Iterator[str]:
    yield tables.answers_alone()
    tuned = [data for data in PANEL if data not in HELD_OUT]
    for sets, words in ((PANEL, "of the gap"), (tuned, "on those used"), (HELD_OUT, "on those held out")):
        shares, half = tables.gaps_closed("unrecorded", sets)
        yield f"{shares.mean():.0f} ± {half:.0f}% {words}"
    yield _behind("unrecorded")


def _leaks() -> Iterator[str]:
    yield privacy.at_equal_leak("likelihood")
    yield privacy.randomised_duels("likelihood")
    yield _rise_on_nhanes()
    for data, name in privacy.AUDITED.items():
        yield f"{privacy.alone_less_shown(data, 'cllbench')} on {name}"
    cells = stored("leaks").groupby("data")[["leak_exposed_before", "bayes_accuracy"]].mean()
    yield f"Bayes accuracy is {cells.at['gaussian', 'bayes_accuracy']:.0%}"
    before = cells["leak_exposed_before"]
    yield f"{before['nhanes']:.1%} of the sensitive rows on NHANES"
    yield f"{before['gaussian']:.0%} on `gaussian` and {before['digits']:.0%} on digits"


def _panel() -> Iterator[str]:
    yield tables.panel()
    shares, half = tables.gaps_closed()
    yield f"closes {shares.mean():.0f} ± {half:.0f}% of the gap"
    yield _behind("panel")


def _deep_models() -> Iterator[str]:
    yield tables.convolutional()
    yield f"leads `cl-released` by {our_lead(scores('unrecorded/cnn', []), 'cl-released')}"
    cnn = scores("cnn", [])
    share, half = tables.gap_closed(cnn, "likelihood")
    yield f"leads `likelihood` by {our_lead(cnn)}"
    yield f"closes {share:.0f} ± {half:.0f}% of the gap"
    yield tables.fine_tuning()


def _grids() -> Iterator[str]:
    yield tables.duels()
    scarce = on_grids().loc["letter", 25, 1, 1000]
    yield f"leads `likelihood` by {interval(scarce['cl-released'] - scarce['likelihood'])}"
    yield tables.prices()


def _respondents() -> Iterator[str]:
    changes = [change.mean() for change in privacy.mistakes("accuracy")]
    yield f"cost {-sum(changes) / len(changes):.1f} points of accuracy on average"
    yield f"and {-min(changes):.1f} at most"
    losses = [is_clear(-change) for change in privacy.mistakes("sensitive_recall")]
    yield f"falls clearly in {sum(losses)} of {len(losses)} cases"
    for kind in ("evasive", "careless"):
        cells = stored(kind).query(f"{kind} > 0")
        covered = is_covered(cells)
        told, untold = (covered[cells["told"] == answer] for answer in ("yes", "no"))
        yield f"| {kind} | {told.sum()} of {len(told)} | {untold.sum()} of {len(untold)} |"

    digits, merged = (
        scores(name, ["L", "careless"])["cllbench"] for name in ("randomised", "randomised-merged")
    )
    for L, rate in ((8, 0.547), (6, 0.829), (1, 0.987)):
        yield f"{interval(digits[9, rate] - digits[L, 0])} against L = {L}"
    worst = stored("randomised-merged").groupby(["L", "careless"])["worst_posterior"].mean()
    means = merged.groupby(["L", "careless"]).mean()
    yield f"leaves a {worst[1, 0]:.0%} chance of the sensitive class, at an accuracy of {means[1, 0]:.1f}"
    yield f"go on to {worst[2, 0.5]:.0%}, at {means[2, 0.5]:.1f}"
    yield f"reaches {worst[1, 0.266]:.0%} at {means[1, 0.266]:.1f}"


def _selection() -> Iterator[str]:
    yield tables.selection()
    gain = (on_panel() - on_panel(name="caught")).drop(columns="supervised").mean(axis=1)
    yield f"{interval(gain['vowel'])} on vowel"
    yield f"{interval(gain['banking77'])} on Banking77"
    linear = 100 * stored("paper-linear").groupby("data")[["oracle", "accuracy"]].mean()
    yield " | ".join(f"{value:.1f}" for value in linear.loc[["mnist", "fashion-mnist"]].to_numpy().ravel())


def findings() -> Iterator[str]:
    for section in (_answers_alone, _panel, _deep_models, _leaks, _grids, _respondents, _selection):
        yield from section()


def method() -> Iterator[str]:
    f1 = ablated("sensitive_f1", "unrecorded/ablation")
    yield f"{interval(f1.loc['vowel', 'balance'] - f1.loc['vowel', 'cllbench'])} on vowel"
    auc = scores("leaks", ["data", "recorded", "L", "careless"], "sensitive_auc").loc["nhanes", "no", 1, 0]
    yield f"in AUC is {our_lead(auc)} after 40 epochs"
    f1 = on_grids("sensitive_f1")
    yield f"{our_lead(f1.loc['digits', 9, 1, 125])} on digits at n = 125"
    yield f"in F1 is {our_lead(f1.loc['letter', 25, 1, 1000])} there"
    recall, precision = (
        on_grids(f"sensitive_{score}").loc["letter", 25, 1, 1000].mean() for score in ("recall", "precision")
    )
    yield (
        f"recall is {recall['cllbench']:.1f}%, where `likelihood` has {recall['likelihood']:.0f}% "
        f"at a precision of {precision['likelihood']:.0f}%"
    )
    skewed = ablated("sensitive_f1").loc["skewed-digits"].mean()
    yield "F1 is {:.0f}, against {:.0f} for `likelihood` and {:.0f} with true labels".format(
        *skewed[["cllbench", "likelihood", "supervised"]]
    )
    rare = scores("rare", ["data"], "sensitive_f1")
    yield f"{our_lead(rare.loc['digits'])} on digits, but {our_lead(rare.loc['segment'])} on segment"
    yield f"{our_lead(ablated().loc['duplicates'])} on `duplicates`"


PAGES = {
    "README.md": readme,
    "docs/findings.md": findings,
    "docs/cllbench-method.md": method,
    "docs/theory-findings.md": theory.statements,
}

if __name__ == "__main__":
    for page, statements in PAGES.items():
        print(f"# {page}", *statements(), sep="\n\n", end="\n\n")
