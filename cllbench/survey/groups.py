"""Splitting a sheet's responses into the groups that `--by` names."""

from typing import Any

import numpy as np
import pandas as pd

from cllbench import limits
from cllbench.data.features.encoding import Note
from cllbench.data.tables.options import as_listed, listed
from cllbench.data.tables.values import Names, name_warnings
from cllbench.errors import InputError
from cllbench.messages import counted, quoted
from cllbench.report.survey.estimates import Groups
from cllbench.survey.sheets import Sheet, group_masks

_EMPTY = "(missing)"


def find_groups(sheet: Sheet, headings: list[str], against: Any, fewest: int, note: Note) -> Groups:
    """Cross the columns, and leave out groups of under `fewest` responses. `against` names the reference."""
    if not headings:
        if against is not None:
            raise InputError("--against names a group, so name the groups' column with --by")
        return Groups([], {}, "")
    table, columns = sheet.responses.without(sheet.options.missing), {}
    for heading in headings:
        cells = table.names(heading)[sheet.used]
        cells[cells == ""] = _EMPTY
        limits.require_at_most(f"groups in column {heading!r}", len(set(cells)), limits.CATEGORIES)
        names = sorted(sheet.in_order(heading, cells), key=_EMPTY.__eq__)
        for warning in name_warnings(names, f"column {heading!r}"):
            note(warning)
        columns[heading] = pd.Categorical(cells, names)
    masks = group_masks(pd.DataFrame(columns, np.flatnonzero(sheet.used)), len(table))
    rows = {as_listed(values) if len(values) > 1 else values[0]: mask for values, mask in masks.items()}
    if small := [name for name, mask in rows.items() if mask.sum() < fewest]:
        note(
            f"{counted(len(small), 'group')} of fewer than {fewest} responses could give answers away: "
            "left out"
        )
        rows = {name: mask for name, mask in rows.items() if name not in small}
    if against is None:
        return Groups(headings, rows, next(iter(rows), ""))
    if len(headings) > 1:
        against = as_listed(listed(against) if isinstance(against, str) else map(str, against))
    if (place := Names(rows).find(against)) is None:
        raise InputError(f"--against: unknown group {against!r}. The groups are {quoted(list(rows), 20)}")
    return Groups(headings, rows, list(rows)[place])
