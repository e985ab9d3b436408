"""Tables of the cells that failed or are missing, and of the grid points that were skipped."""

import pandas as pd

from cllbench.report.blocks import TableBlock, shortened
from cllbench.report.sections.comparison import Comparison, described
from cllbench.report.text import absence_reason, cut_note
from cllbench.study.columns import AXES, non_default_axes
from cllbench.study.results import Study
from cllbench.study.store import MISSING

_MOST_ROWS = 60
_MOST_SEEDS = 8


def absence_tables(comparison: Comparison, study: Study) -> list[TableBlock]:
    cells = comparison.cells
    failed, missing = cells[~cells["status"].isin(["ok", MISSING])], cells[cells["status"] == MISSING]
    tables = [
        _cells(comparison, failed, "failed", "Cells that failed. The same command tries them again."),
        _cells(
            comparison, missing, "missing", "Cells with no stored result. The same command computes them."
        ),
        _skipped(study),
    ]
    return [table for table in tables if len(table.cells)]


def skipped_points(study: Study) -> list[tuple[str, str]]:
    """Describe each grid point that cannot exist, once, and give the reason."""
    points = []
    for plan in study.plans:
        for entry in plan.skipped:
            axes = {axis: entry[axis] for axis in AXES if entry.get(axis) is not None}
            axes |= non_default_axes(entry)
            points.append((tuple(axes.items()), entry["reason"]))
    return [
        (", ".join(described(*pair) for pair in pairs), reason) for pairs, reason in dict.fromkeys(points)
    ]


def _cells(comparison: Comparison, cells: pd.DataFrame, name: str, caption: str) -> TableBlock:
    groups = cells.drop_duplicates(["point", "series", "status"])[["point", "series", "status"]]
    # Each distinct reason comes before any repeats, so that a cut hides as few as it can.
    turn = groups.groupby("status").cumcount()
    shown = groups.loc[turn.sort_values(kind="stable").index[:_MOST_ROWS]].sort_values(["point", "series"])
    rows = [
        {
            "Grid point": comparison.name(point),
            "Method": comparison.series.at[series, "name"],
            "Seeds": _seeds_text(same["seed"]),
            "Reason": absence_reason(status),
        }
        for (point, series, status), same in shown.merge(cells).groupby(list(shown), sort=False)
    ]
    return TableBlock(name, caption + cut_note(len(shown), len(groups), "rows"), pd.DataFrame(rows))


def _seeds_text(seeds: pd.Series) -> str:
    listed = ", ".join(map(str, seeds[:_MOST_SEEDS]))
    return f"{listed}, … ({len(seeds):,})" if len(seeds) > _MOST_SEEDS else listed


def _skipped(study: Study) -> TableBlock:
    points = skipped_points(study)
    rows = [(point, shortened(reason)) for point, reason in points[:_MOST_ROWS]]
    cut = f" The first {len(rows)} of {len(points):,} are shown." if len(rows) < len(points) else ""
    cells = pd.DataFrame(rows, columns=["Grid point", "Reason"])
    return TableBlock("skipped", f"Grid points that cannot exist, and were skipped.{cut}", cells)
