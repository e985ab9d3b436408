"""Tables of scores: methods across grid points, every score at one point, and what each search chose."""

import json
import textwrap

import pandas as pd

from cllbench.report.blocks import ABSENT, TableBlock, numbered
from cllbench.report.sections.comparison import SIZES, Comparison
from cllbench.report.sections.formatting import mean_text, pages, score_texts, seed_count, seeds_note
from cllbench.report.text import cut_note, percent
from cllbench.report.view import METRICS, assignments
from cllbench.study.columns import SEARCHED

_COLUMNS_A_TABLE = 6
_MOST_COLUMNS = 108
_MOST_IN_TERMINAL = 16
_MOST_POINTS = 6
_HEADING_WIDTH = 18
_SENSITIVE = ("sensitive_recall", "sensitive_precision")  # undefined on some seeds
_FURTHER = ("balanced_accuracy", "sensitive_f1", "sensitive_auc", "sensitive_ap", "calibration_error")
_ORACLE = (
    " The oracle column takes the trial and epoch that are best on the test labels: it is not a fair score."
)


def accuracy_tables(comparison: Comparison) -> list[TableBlock]:
    """Make tables narrow enough for a paper, each on one setting."""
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
        caption += selection_cost(comparison.at(0))
        if any(name.startswith("Oracle") for name in table.cells):
            caption += " The oracle column picks by test labels, so it is biased upwards."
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
    seeds, has_oracle = seed_count(means), means["oracle"].notna().any()
    oracle = "Oracle\n(test labels)" if metric.column == "accuracy" else "Oracle accuracy\n(test labels)"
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
        }
        | ({oracle: mean_text(mean, "oracle", seeds)} if has_oracle else {})
        for series, mean in means.to_dict("index").items()
    ]
    bayes = means["bayes_accuracy"].mean()
    caption = (
        f"Test scores (%) on {comparison.name(point)}. {seeds_note(means, 'difference', *_SENSITIVE)} "
        f"Differences are paired by seed. {selection_cost(means)}"
        + (_ORACLE if has_oracle else "")
        + ("" if pd.isna(bayes) else f" The Bayes accuracy is {percent(bayes)}.")
    )
    bold = frozenset((row, 1) for row, wins in enumerate(comparison.winners(point)) if wins)
    return TableBlock(
        name, caption, pd.DataFrame(rows), bold=bold, folded=comparison.name(point) if folded else ""
    )


def _across(comparison: Comparison, points: pd.DataFrame, name: str, cut: str) -> TableBlock:
    means = comparison.means.loc[points.index]
    texts, marks = score_texts(comparison, points.index)
    bold = best_cells(comparison, points.index, texts.index)
    one_setting = points["setting"].nunique() == 1
    varied = [axis for axis in SIZES if points[axis].nunique() > 1] or SIZES

    headings, columns = ["Method"], [[comparison.row_name(series) for series in texts.index]]
    for point in points.index:
        setting = [] if one_setting else textwrap.wrap(comparison.name(point, []), _HEADING_WIDTH)
        headings.append("\n".join(setting + [comparison.name(point, [a], setting=False) for a in varied]))
        columns.append(list(texts[point]))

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
    caption += marks
    table = pd.DataFrame(zip(*columns, strict=True), columns=headings)
    return TableBlock(name, caption + cut, table, bold=bold)


def best_cells(comparison: Comparison, points: pd.Index, rows: pd.Index) -> frozenset[tuple[int, int]]:
    """Locate the winners in a table whose `rows` are series, and whose columns are names and `points`."""
    return frozenset(
        (rows.get_loc(series), column)
        for column, wins in enumerate(map(comparison.winners, points), 1)
        for series in wins.index[wins]
    )


def selection_cost(means: pd.DataFrame) -> str:
    least, most = means["n_validation"].min(), means["n_validation"].max()
    rows = f"{most:,.0f}" if least == most else f"{least:,.0f} to {most:,.0f}"
    return "" if pd.isna(most) else f"Selection used {rows} validation rows, which n leaves out."


def _limits(lower: float, upper: float) -> str:
    return ABSENT if pd.isna(lower) else f"{percent(lower)}–{percent(upper)}"


def detail_tables(comparison: Comparison) -> list[TableBlock]:
    points = comparison.references(_MOST_POINTS).index
    cut = cut_note(len(points), len(comparison.points), "grid points")
    tables = [
        table(comparison, point, i, cut) for i, point in enumerate(points) for table in (_scores, _search)
    ]
    return [table for table in tables if len(table.cells)]


def _scores(comparison: Comparison, point: int, index: int, cut: str) -> TableBlock:
    means = comparison.at(point)
    seeds = seed_count(means)
    rows = [
        {"Method": comparison.row_name(series)}
        | {METRICS[score].heading: mean_text(mean, score, seeds) for score in _FURTHER}
        for series, mean in means.dropna(subset=list(_FURTHER), how="all").to_dict("index").items()
    ]
    caption = (
        f"Further test scores (%) on {comparison.name(point)}. {seeds_note(means, *_FURTHER)} Probabilities "
        "are the softmax at the temperature that suits the validation rows' answers best."
    )
    return TableBlock(numbered("scores", index), caption + cut, pd.DataFrame(rows))


def _search(comparison: Comparison, point: int, index: int, cut: str) -> TableBlock:
    cells = comparison.done_at(point)
    setting = comparison.settings.loc[comparison.points.at[point, "setting"]]
    searched = [chosen for column, chosen in SEARCHED.items() if "," in (setting[column] or "")]
    rows = []
    for series, of_series in cells.groupby("series"):
        choices = pd.Series([_choice(cell, searched) for cell in of_series.to_dict("records")]).value_counts()
        seconds = of_series["seconds"].mean()
        rows.append(
            {
                "Method": comparison.row_name(series),
                "Trials": f"{of_series['trials'].max():,.0f}",
                "Seconds": ABSENT if pd.isna(seconds) else f"{seconds:.2f}",
                "Chosen most often": choices.index[0] or ABSENT,
                "Seeds": f"{choices.iloc[0]} of {len(of_series)}",
            }
        )
    caption = (
        f"The search on {comparison.name(point)}. A trial is one combination of the values searched, and any "
        "of its epochs may be chosen. Seconds are a cell's share of the time of all that trained beside it."
    )
    return TableBlock(numbered("search", index), caption + cut, pd.DataFrame(rows))


def _choice(cell: dict, searched: list[str]) -> str:
    """Say what selection chose, wherever there was a choice."""
    params, grid = (json.loads(cell[name] or "{}") for name in ("params", "param_grid"))
    chosen = {name: value for name, value in params.items() if len(grid[name]) > 1}
    return assignments(({name: cell[name] for name in searched} | chosen).items())
