"""What a report is made of. All text is plain: each renderer escapes it for its own format."""

import math
import re
import textwrap
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import pandas as pd
from rich.cells import cell_len

from cllbench.messages import one_line

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PAGE = "report.html"
ABSENT = "–"
_FIGURE = re.compile(r"[≤≥<>+−-]? ?\d[\d\W]*(e[+−-]?\d+|of \d+|to [+−<>]?[\d∞])?[\d\W]*")
_GAP = "  "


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


@dataclass(frozen=True)
class Section:
    """A heading and what stands under it; a string is a paragraph."""

    title: str
    blocks: list[str | TableBlock | FigureBlock] = field(default_factory=list)
    # Shown in the terminal too.
    summary: TableBlock | None = None
    # For look-up, and so placed after every other section.
    appendix: bool = False


def joined(sections: Iterable[Section]) -> list[Section]:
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


def terminal_blocks(blocks: Iterable[str | list[str] | TableBlock], width: float = math.inf) -> str:
    """Lay out paragraphs, lists of lines and tables, with an empty line between them."""

    def wrapped(text: str) -> list[str]:
        return [one_line(text)] if math.isinf(width) else textwrap.wrap(one_line(text), int(width))

    def lines(block: str | list[str] | TableBlock) -> list[str]:
        if isinstance(block, TableBlock):
            return wrapped(block.caption) + terminal_lines(block, width)
        return (
            wrapped(block) if isinstance(block, str) else [part for line in block for part in wrapped(line)]
        )

    return "\n\n".join("\n".join(lines(block)) for block in blocks) + "\n"


def terminal_text(table: TableBlock, width: int) -> str:
    """Return the caption, and then the table."""
    caption = [
        textwrap.fill(one_line(text), width, break_on_hyphens=False) for text in (*table.lead, table.caption)
    ]
    return "\n\n".join([*caption, "\n".join(terminal_lines(table, width))]) + "\n"


def terminal_lines(table: TableBlock, width: float = math.inf) -> list[str]:
    """Lay a table out in as many blocks of columns as `width` needs. A star stands for bold."""
    headings, rows = table.headings(), table.rows()
    depth = max(map(len, headings))
    columns = []
    for j, numeric in enumerate(table.numeric()):
        cells = [("*" if (i, j) in table.bold else "") + row[j] for i, row in enumerate(rows)]
        columns.append(_column([""] * (depth - len(headings[j])) + headings[j], cells, numeric))

    keys = columns[: table.keys]
    blocks = [list(keys)]
    for column in columns[table.keys :]:
        if len(blocks[-1]) > len(keys) and cell_len(_GAP.join(c[0] for c in [*blocks[-1], column])) > width:
            blocks.append(list(keys))
        blocks[-1].append(column)
    lines = []
    for block in blocks:
        lines += ["", *(_GAP.join(line).rstrip() for line in zip(*block, strict=True))]
    return lines[1:]


def _column(heading: list[str], cells: list[str], right: bool) -> list[str]:
    width = max(map(cell_len, heading + cells))

    def padded(text: str) -> str:
        space = " " * (width - cell_len(text))
        return space + text if right else text + space

    return [*map(padded, heading), "-" * width, *map(padded, cells)]
