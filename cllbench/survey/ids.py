"""The columns that say who a respondent is."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from cllbench.data.tables.reader import Table, is_identifier
from cllbench.data.tables.values import class_name, folded

_PEOPLE = re.compile(r"(respondent|participant)([ _]?(id|no\.?|number))?")


def id_headings(table: Table, headings: Sequence[str], stated: str | None) -> list[str]:
    """The columns that name respondents: the stated one first, then those that look the part."""
    found = [name for name in headings if is_identifier(name) or _PEOPLE.fullmatch(folded(name))]
    if headings and not found and table.names[0] in headings and len(table) >= 20:
        numbers = pd.to_numeric(table.text(table.names[0]), errors="coerce").to_numpy(float, na_value=np.nan)
        if (np.diff(np.sort(numbers)) == 1).all():
            found = table.names[:1]
    return list(dict.fromkeys(found if stated is None else [table.require(stated), *found]))


def row_keys(table: Table, headings: Sequence[str]) -> pd.MultiIndex:
    return pd.MultiIndex.from_arrays([table.text(heading).map(class_name) for heading in headings])


def first_repeat(table: Table, headings: Sequence[str]) -> int | None:
    repeats = row_keys(table, headings).duplicated()
    return int(repeats.argmax()) if repeats.any() else None
