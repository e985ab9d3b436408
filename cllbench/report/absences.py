"""The cells that have no result, and why."""

import pandas as pd

from cllbench.document.blocks import TableBlock, shortened
from cllbench.report.comparison import Comparison
from cllbench.report.formatting import cut_note
from cllbench.report.naming import described
from cllbench.study.columns import AXES, departures
from cllbench.study.loading import MISSING, Study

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
    """Each grid point that cannot exist, once, in words; and the reason."""
    points = {
        (
            (*((a, entry[a]) for a in AXES if entry.get(a) is not None), *departures(entry).items()),
            entry["reason"],
        ): None
        for plan in study.plans
        for entry in plan.skipped
    }
    return [(", ".join(described(*pair) for pair in pairs), reason) for pairs, reason in points]


def _cells(comparison: Comparison, cells: pd.DataFrame, name: str, caption: str) -> TableBlock:
    groups = cells.drop_duplicates(["point", "series", "status"])[["point", "series", "status"]]
    # Each distinct reason comes before any repeats, so that a cut hides as few as it can.
    turn = groups.groupby("status").cumcount()
    shown = groups.loc[turn.sort_values(kind="stable").index[:_MOST_ROWS]].sort_values(["point", "series"])
    rows = [
        {
            "Grid point": comparison.name(point),
            "Method": comparison.series.at[series, "name"],
            "Seeds": ", ".join(map(str, same["seed"][:_MOST_SEEDS]))
            + f", … ({len(same):,})" * (len(same) > _MOST_SEEDS),
            "Reason": "not computed yet" if status == MISSING else shortened(status),
        }
        for (point, series, status), same in shown.merge(cells).groupby(list(shown), sort=False)
    ]
    return TableBlock(name, caption + cut_note(len(shown), len(groups), "rows"), pd.DataFrame(rows))


def _skipped(study: Study) -> TableBlock:
    points = skipped_points(study)
    rows = [(point, shortened(reason)) for point, reason in points[:_MOST_ROWS]]
    cut = f" The first {len(rows)} of {len(points):,} are shown." * (len(rows) < len(points))
    cells = pd.DataFrame(rows, columns=["Grid point", "Reason"])
    return TableBlock("skipped", f"Grid points that cannot exist, and were skipped.{cut}", cells)
