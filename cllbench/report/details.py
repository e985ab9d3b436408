"""The further scores of each method at a grid point, and what its search tried and chose."""

import json

import pandas as pd

from cllbench.document.blocks import ABSENT, TableBlock, numbered
from cllbench.report.comparison import Comparison
from cllbench.report.formatting import cut_note, mean_text, seeds_note
from cllbench.report.naming import grid_words
from cllbench.report.view import METRICS
from cllbench.study.columns import SEARCHED

_MOST_POINTS = 6
_FURTHER = ("balanced_accuracy", "sensitive_f1", "sensitive_auc", "calibration_error")


def detail_tables(comparison: Comparison) -> list[TableBlock]:
    points = comparison.references(_MOST_POINTS).index
    cut = cut_note(len(points), len(comparison.points), "grid points")
    tables = [
        table(comparison, point, i, cut) for i, point in enumerate(points) for table in (_scores, _search)
    ]
    return [table for table in tables if len(table.cells)]


def _scores(comparison: Comparison, point: int, index: int, cut: str) -> TableBlock:
    means = comparison.at(point)
    seeds = int(means["planned"].max())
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
    cells = comparison.cells[(comparison.cells["point"] == point) & (comparison.cells["status"] == "ok")]
    setting = comparison.settings.loc[comparison.points.at[point, "setting"]]
    searched = [chosen for column, chosen in SEARCHED.items() if "," in (setting[column] or "")]
    rows = []
    for series, own in cells.groupby("series"):
        choices = pd.Series([_choice(cell, searched) for cell in own.to_dict("records")]).value_counts()
        rows.append(
            {
                "Method": comparison.row_name(series),
                "Trials": f"{own['trials'].max():,.0f}",
                "Seconds": ABSENT if own["seconds"].isna().all() else f"{own['seconds'].mean():.2f}",
                "Chosen most often": choices.index[0] or ABSENT,
                "Seeds": f"{choices.iloc[0]} of {len(own)}",
            }
        )
    caption = (
        f"The search on {comparison.name(point)}. A trial is one combination of the values searched, and any "
        "of its epochs may be chosen. Seconds are a cell's share of the time of all that trained beside it."
    )
    return TableBlock(numbered("search", index), caption + cut, pd.DataFrame(rows))


def _choice(cell: dict, searched: list[str]) -> str:
    """What selection chose, wherever there was a choice."""
    params, grid = (json.loads(cell[name] or "{}") for name in ("params", "param_grid"))
    chosen = {name: value for name, value in params.items() if len(grid[name]) > 1}
    return grid_words({name: [value] for name, value in ({n: cell[n] for n in searched} | chosen).items()})
