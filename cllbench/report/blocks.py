"""What a report is made of. All text is plain: each renderer escapes it for its own format."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import pandas as pd

from cllbench.messages import one_line

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PAGE = "report.html"
ABSENT = "–"
_FIGURE = re.compile(r"[≤≥<>+−-]? ?\d[\d\W]*(e[+−-]?\d+|of \d+|to [+−<>]?[\d∞])?[\d\W]*")


@dataclass(frozen=True)
class TableBlock:
    """Shown on the page, and written to tables/NAME.md and tables/NAME.tex. Cells are formatted strings."""

    name: str
    caption: str
    # A line break in a column's name breaks its heading.
    cells: pd.DataFrame
    # How many leading columns say what a row is. They repeat where a terminal is too narrow for the table.
    keys: int = 1
    # The (row, column) positions to stress.
    bold: frozenset[tuple[int, int]] = frozenset()
    # If given, the page hides the table behind this line until it is clicked.
    folded: str = ""
    # Paragraphs that a terminal shows before the caption.
    lead: tuple[str, ...] = ()

    def headings(self) -> list[list[str]]:
        """Return the lines of each column's heading."""
        return [[one_line(line) for line in str(name).split("\n")] for name in self.cells.columns]

    def rows(self) -> list[list[str]]:
        return [[one_line(str(cell)) for cell in row] for row in self.cells.to_numpy().tolist()]

    def numeric(self) -> list[bool]:
        """Tell which columns hold figures, and so align to the right."""
        rows = self.rows()
        return [any(_FIGURE.fullmatch(row[i]) for row in rows) and i > 0 for i in range(self.cells.shape[1])]


@dataclass(frozen=True)
class FigureBlock:
    """Shown on the page, and written to figures/NAME.png and figures/NAME.pdf."""

    name: str
    caption: str
    draw: Callable[[], "Figure"]


Block = TableBlock | FigureBlock


@dataclass(frozen=True)
class Section:
    """A heading and what stands under it; a string is a paragraph."""

    title: str
    blocks: list[str | Block] = field(default_factory=list)
    # Shown in the terminal too.
    summary: TableBlock | None = None
    # For look-up, and so placed after every other section.
    appendix: bool = False


def merged(sections: Iterable[Section]) -> list[Section]:
    """A section's blocks go to the end of an earlier section with the same title."""
    found: dict[str, Section] = {}
    for section in sections:
        first = found.get(section.title)
        found[section.title] = replace(first, blocks=[*first.blocks, *section.blocks]) if first else section
    return list(found.values())


def shortened(text: str, most: int = 300) -> str:
    return text if len(text) <= most else text[:most] + "…"


def numbered(name: str, index: int) -> str:
    """Return `name`, `name_2`, `name_3` and so on."""
    return f"{name}_{index + 1}" if index else name
