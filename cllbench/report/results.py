"""A `run` study as one table."""

import pandas as pd

from cllbench.study.columns import RESULT_COLUMNS, rates_text
from cllbench.study.loading import Study


def results_frame(study: Study) -> pd.DataFrame:
    """The columns of results.csv and `key`: one row a cell, in the plan's order."""
    # Column by column and as objects: no second copy of each value, and whole numbers stay whole.
    frame = pd.DataFrame(
        {
            name: pd.Series([record.get(name) for record in study.records], dtype=object)
            for name in (*RESULT_COLUMNS, "key")
        },
        copy=False,
    )
    frame["rates"] = frame["rates"].map(rates_text).astype(object)
    return frame
