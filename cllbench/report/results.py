"""A `run` study as one table."""

import os
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from cllbench.params import params_text
from cllbench.study.columns import RESULT_COLUMNS, SAVED, SEARCHED, values_text
from cllbench.study.loading import Study


def results_frame(study: Study, folder: Path = Path()) -> pd.DataFrame:
    """The columns of results.csv and `key`: one row a cell, in the plan's order. Paths are from `folder`."""

    def path_text(path: Path | None) -> str | None:
        return Path(os.path.relpath(path, folder)).as_posix() if path else None

    texts: dict[str, Callable] = dict.fromkeys(SEARCHED, values_text)
    texts |= dict.fromkeys(SAVED, path_text)
    texts |= dict.fromkeys(("params", "param_grid", "param_overrides"), params_text)

    # As objects: no second copy of each value, and whole numbers stay whole.
    def column(name: str) -> pd.Series:
        values = [record.get(name) for record in study.records]
        return pd.Series(list(map(texts[name], values)) if name in texts else values, dtype=object)

    return pd.DataFrame({name: column(name) for name in (*RESULT_COLUMNS, "key")}, copy=False)
