"""Laying paragraphs and tables out for a terminal."""

import math
import textwrap
from collections.abc import Iterable
from typing import TYPE_CHECKING

from rich.cells import cell_len

from cllbench.messages import one_line
from cllbench.report.blocks import TableBlock

if TYPE_CHECKING:
    pass

_GAP = "  "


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
