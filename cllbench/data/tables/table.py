"""A table in memory, with every cell kept as it was written."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cllbench.data.tables.options import flag
from cllbench.data.tables.values import Names, folded, has_id_heading, holds_ids, missing_cells, spellings
from cllbench.errors import InputError, unknown

TEXT = pd.StringDtype("pyarrow")


class ValueLabels:
    """The names that an SPSS or Stata file gives to the codes of one column."""

    def __init__(self, labels: Mapping[str, str]) -> None:
        self.by_code = dict(labels)
        self._codes, self._labels = Names(labels), list(labels.values())
        # Two clusters called "North" are still two.
        uses = Counter(self._labels)
        self._names = [label if uses[label] == 1 else f"{label} ({code})" for code, label in labels.items()]

    def label(self, cell: str) -> str | None:
        place = self._codes.find(cell)
        return None if place is None else self._labels[place]

    def codes(self, values: Iterable[str]) -> Names:
        """Return the codes that a flag's values stand for. A value is a code only if it is not a label."""
        codes = []
        for value in values:
            codes += [code for code, label in self.by_code.items() if label in Names([value])] or [value]
        return Names(spellings(codes).values())

    def name(self, cell: str) -> str | None:
        """Return the cell's label, with its code if another code has the same label."""
        place = self._codes.find(cell)
        return None if place is None else self._names[place]


NO_LABELS = ValueLabels({})


@dataclass(frozen=True, eq=False)
class Table:
    """A frame whose index says where each row is in `source`. A first column may be called ""."""

    frame: pd.DataFrame
    source: str
    unit: str = "row"
    separator: str | None = None  # empty for a workbook, whose cells are text too
    folder: Path = Path()  # where the paths in its cells start
    index_columns: tuple[str, ...] = ()  # of the frame that a Parquet file was saved from
    missing: tuple[str, ...] = ()  # the values that `without` last took out

    # The rest are by heading.
    emptied: Mapping[str, int] = field(default_factory=dict)  # how many cells `without` took
    unreadable: Mapping[str, str] = field(default_factory=dict)  # why a column cannot be used
    questions: Mapping[str, str] = field(default_factory=dict)  # the wording that a survey's file keeps
    value_labels: Mapping[str, ValueLabels] = field(default_factory=dict)
    # The codes that the file declares missing, by row. `frame` has empty cells in their place.
    declared_missing: Mapping[str, pd.Series] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def headings(self) -> list[str]:
        return list(self.frame.columns)

    def find(self, name: str) -> str | None:
        """Return the heading that `name` stands for, if there is one."""
        if name in self.frame.columns:
            return name
        matches = [heading for heading in self.headings if folded(heading) == folded(name)]
        if len(matches) > 1:
            raise InputError(f"{self.source}: {name!r} could be column {matches[0]!r} or {matches[1]!r}")
        return matches[0] if matches else None

    def require(self, name: str) -> str:
        heading = self.find(name)
        if heading is None:
            raise InputError(f"{self.source}: {unknown('column', name, self.headings)}")
        return heading

    def where(self, row: int) -> str:
        return f"{self.source}, {self.unit} {self.frame.index[row]}"

    def rows(self, rows: Any) -> "Table":
        return replace(self, frame=self.frame.iloc[rows])

    def column(self, heading: str) -> pd.Series:
        if cause := self.unreadable.get(heading):
            advice = f"mend that, or leave it out with {flag('ignore', heading)}"
            raise InputError(f"{self.source}: {cause}: {advice}")
        return self._columns[heading]

    @cached_property
    def _columns(self) -> dict[str, pd.Series]:
        # Pandas is slow to hand a column out, so it is asked once.
        return dict(self.frame.items())

    def text(self, heading: str) -> pd.Series:
        return as_text(self.column(heading))

    def cells(self, heading: str) -> pa.Array:
        """Return the same as `text`, without the overhead of pandas, which a wide table would feel."""
        column = self.column(heading)
        cells = pa.array((column if column.dtype == TEXT else column.astype(TEXT)).array)
        cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
        return pc.utf8_trim_whitespace(cells.fill_null("") if cells.null_count else cells)

    def distinct_cells(self, heading: str) -> list[str]:
        return self.cells(heading).unique().to_pylist()

    def names(self, heading: str) -> np.ndarray:
        """Return each row's label, group or category, and "" where it has none."""
        coded = self.cells(heading).dictionary_encode()
        cells = coded.dictionary.to_pylist()
        names = spellings(cells) | dict.fromkeys(missing_cells(cells), "")
        if labels := self.value_labels.get(heading):
            names |= {cell: name for cell in cells if (name := labels.name(cell))}
        return np.array([names[cell] for cell in cells], dtype=object)[coded.indices.to_numpy()]

    def holds_ids(self, heading: str, *, by_place: bool = True) -> bool:
        """Tell whether a column names the rows. With `by_place`, so does a first column that counts them."""
        if heading in self.unreadable:
            return False
        is_first = by_place and heading == self.frame.columns[0]
        return heading in self.index_columns or holds_ids(
            heading, lambda: self.text(heading), is_first=is_first
        )

    def id_headings(self, among: Iterable[str], stated: str | None = None) -> list[str]:
        """Return the `stated` column of ids, and then those `among` these that hold ids."""
        found = list(filter(self.holds_ids, among))
        return list(dict.fromkeys(found if stated is None else [self.require(stated), *found]))

    def first_repeat(self, ids: Sequence[str]) -> int | None:
        """Return the first row whose ids an earlier row has too."""
        repeats = pd.MultiIndex.from_arrays([self.names(heading) for heading in ids]).duplicated()
        return int(repeats.argmax()) if repeats.any() else None

    def missing_codes(self, heading: str, missing: Sequence[str]) -> list[str]:
        """Return the values of --missing that apply to a column. Ids have only those of COLUMN=VALUE."""
        codes = []
        for item in missing:
            name, _, value = item.rpartition("=")
            named = self.find(name) if name else None
            if named == heading:
                codes.append(value)
            elif named is None and not has_id_heading(heading):
                codes.append(item)
        return codes

    def without(self, missing: Sequence[str]) -> "Table":
        """Empty the cells whose code or value label is among the values of --missing."""
        if not missing or tuple(missing) == self.missing:
            return self
        columns, emptied = dict(self._columns), dict(self.emptied)
        for heading in columns.keys() - self.unreadable.keys():
            if (found := self._holding(heading, self.missing_codes(heading, missing))).any():
                columns[heading] = columns[heading].mask(found)
                emptied[heading] = emptied.get(heading, 0) + int(found.sum())
        emptied = {heading: emptied[heading] for heading in columns if heading in emptied}
        return replace(self, frame=pd.DataFrame(columns), missing=tuple(missing), emptied=emptied)

    def _holding(self, heading: str, values: Sequence[str]) -> np.ndarray:
        if not values:
            return np.zeros(len(self), bool)
        cells, codes = self.cells(heading), self.value_labels.get(heading, NO_LABELS).codes(values)
        found = [cell for cell in cells.unique().to_pylist() if cell in codes]
        return np.asarray(pc.is_in(cells, pa.array(found, cells.type)))


def as_text(column: pd.Series) -> pd.Series:
    """Return each cell as text with no space around it, and "" where it is empty."""
    return column.astype(TEXT).fillna("").str.strip()
