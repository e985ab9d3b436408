"""How often the certificate held the test error, and how wide it was."""

import pandas as pd

from cllbench.document.blocks import TableBlock
from cllbench.messages import counted
from cllbench.report.comparison import Comparison
from cllbench.report.formatting import percent


def certificate_blocks(comparison: Comparison) -> list[TableBlock]:
    told = comparison.points["setting"].map(comparison.settings["told"]) == "yes"
    cells = comparison.cells[comparison.cells["point"].map(told)].dropna(subset="covered")
    if cells.empty:
        return []
    inside = cells["covered"].astype(int).groupby(cells["series"])
    widths = (cells["error_upper"] - cells["error_lower"]).groupby(cells["series"])
    table = pd.DataFrame(
        {
            "Method": comparison.series["name"],
            "Cells": inside.size().map("{:,}".format),
            "Test error inside\nthe interval": inside.sum().map("{:,}".format),
            "Narrowest": widths.min().map(percent),
            "Median width": widths.median().map(percent),
            "Widest": widths.max().map(percent),
        }
    )
    caption = (
        f"The 95% certificate in {counted(len(cells), 'cell')}, against the error on the true test labels. "
        "Widths are in percentage points. Cells of one seed share their test rows, so they miss together."
        + " Cells that were not told their error rates are left out."
        * (not told.all())
    )
    return [TableBlock("certificate", caption, table.dropna())]
