"""Tables of accuracy, or of the chosen metric: methods across grid points, and every score at one point."""

import textwrap

import pandas as pd

from cllbench.document.blocks import ABSENT, TableBlock, numbered
from cllbench.report.comparison import SIZES, Comparison
from cllbench.report.formatting import cut_note, mean_text, pages, percent, seeds_note

_COLUMNS_A_TABLE = 6
_MOST_COLUMNS = 108
_MOST_IN_TERMINAL = 16
_HEADING_WIDTH = 18
_SENSITIVE = ("sensitive_recall", "sensitive_precision")  # undefined on some seeds


def accuracy_tables(comparison: Comparison) -> list[TableBlock]:
    """Tables narrow enough for a paper, each on one setting."""
    points = comparison.foremost(comparison.points, _MOST_COLUMNS)
    cut = cut_note(len(points), len(comparison.points), "grid points")
    runs = [run for _, of in points.groupby("setting") for run in pages(of, _COLUMNS_A_TABLE, ["K", "L"])]
    return [
        _across(comparison, run, numbered(comparison.metric.column, i), cut) for i, run in enumerate(runs)
    ]


def terminal_table(comparison: Comparison) -> TableBlock:
    if len(comparison.points) == 1:
        table = point_table(comparison, 0, "summary")
        caption = f"Test scores (%) on {comparison.name(0)}. {seeds_note(comparison.at(0), *_SENSITIVE)} "
        caption += f"{selection_cost(comparison.at(0))} "
        caption += "The oracle column picks by test labels, so it is biased upwards."
        cells = table.cells[
            [name for name in table.cells if not name.startswith(("Difference", "Certified"))]
        ]
        return TableBlock("summary", caption, cells)
    points = comparison.foremost(comparison.points, _MOST_IN_TERMINAL)
    return _across(
        comparison, points, "summary", cut_note(len(points), len(comparison.points), "grid points")
    )


def point_table(comparison: Comparison, point: int, name: str, *, folded: bool = False) -> TableBlock:
    means, metric, reference = comparison.at(point), comparison.metric, comparison.reference
    if reference is None:
        base, role, against = comparison.points.at[point, "best"], "best", "the best"
    else:
        base, role, against = reference, "reference", comparison.series.at[reference, "name"]
    seeds = int(means["planned"].max())
    rows = [
        {
            "Method": comparison.row_name(series),
            metric.heading: mean_text(mean, "score", seeds),
            f"Difference\nfrom {against}": role
            if series == base
            else mean_text(mean, "difference", seeds, "+"),
            "Sensitive\nrecall": mean_text(mean, "sensitive_recall", seeds),
            "Sensitive\nprecision": mean_text(mean, "sensitive_precision", seeds),
            "Certified\nerror": _limits(mean["error_lower"], mean["error_upper"]),
            "Oracle\n(test labels)": mean_text(mean, "oracle", seeds),
        }
        for series, mean in means.to_dict("index").items()
    ]
    bayes = means["bayes_accuracy"].mean()
    caption = (
        f"Test scores (%) on {comparison.name(point)}. {seeds_note(means, 'difference', *_SENSITIVE)} "
        f"Differences are paired by seed. {selection_cost(means)} The oracle column takes the trial and "
        "epoch that are best on the test labels: it is not a fair score."
        + ("" if pd.isna(bayes) else f" The Bayes accuracy is {percent(bayes)}.")
    )
    bold = frozenset((row, 1) for row, wins in enumerate(winners(comparison, means)) if wins)
    return TableBlock(
        name, caption, pd.DataFrame(rows), bold=bold, folded=comparison.name(point) if folded else ""
    )


def _across(comparison: Comparison, points: pd.DataFrame, name: str, cut: str) -> TableBlock:
    means = comparison.means.loc[points.index]
    seeds, listed = int(means["planned"].max()), means.index.unique("series").sort_values()
    one_setting = points["setting"].nunique() == 1
    varied = [axis for axis in SIZES if points[axis].nunique() > 1] or SIZES

    headings, columns = ["Method"], [[comparison.row_name(series) for series in listed]]
    bold = set()
    for column, point in enumerate(points.index, 1):
        at = comparison.at(point)
        texts = {series: mean_text(mean, "score", seeds) for series, mean in at.to_dict("index").items()}
        setting = [] if one_setting else textwrap.wrap(comparison.name(point, []), _HEADING_WIDTH)
        headings.append("\n".join(setting + [comparison.name(point, [a], setting=False) for a in varied]))
        columns.append([texts.get(series, ABSENT) for series in listed])
        bold |= {(listed.get_loc(series), column) for series in at.index[winners(comparison, at)]}

    bayes = means["bayes_accuracy"].groupby("point").mean()
    if bayes.notna().any() and comparison.metric.column == "accuracy":
        for cells, text in zip(columns, ["Bayes accuracy", *map(percent, bayes)], strict=True):
            cells.append(text)
    common = comparison.name(points.index[0], [a for a in SIZES if a not in varied], setting=one_setting)
    caption = (
        f"{comparison.metric.title}{' on ' if one_setting else ' at ' if common else ''}{common}. "
        f"{seeds_note(means)} {selection_cost(means)}"
    )
    caption += f" The {comparison.metric.best} mean without true labels is marked." if bold else ""
    return TableBlock(
        name, caption + cut, pd.DataFrame(zip(*columns, strict=True), columns=headings), bold=frozenset(bold)
    )


def winners(comparison: Comparison, means: pd.DataFrame) -> pd.Series:
    """Which series share the best mean, where there are two or more to choose from."""
    rivals = comparison.metric.sign * means["score"].mask(comparison.series["ceiling"].reindex(means.index))
    return (rivals.max() - rivals < 1e-12) & (rivals.count() > 1)


def selection_cost(means: pd.DataFrame) -> str:
    least, most = means["n_validation"].min(), means["n_validation"].max()
    rows = f"{most:,.0f}" if least == most else f"{least:,.0f} to {most:,.0f}"
    return "" if pd.isna(most) else f"Selection used {rows} validation rows, which n leaves out."


def _limits(lower: float, upper: float) -> str:
    return ABSENT if pd.isna(lower) else f"{percent(lower)}–{percent(upper)}"
