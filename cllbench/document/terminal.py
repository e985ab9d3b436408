"""A table as plain text that fits a terminal, and reads the same when piped."""

import textwrap

from rich.cells import cell_len

from cllbench.document.blocks import TableBlock
from cllbench.messages import one_line

_GAP = "  "


def terminal_text(table: TableBlock, width: int) -> str:
    """The caption, then the table in as many blocks of columns as `width` needs. A star stands for bold."""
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
    texts = ["\n".join(_GAP.join(line).rstrip() for line in zip(*block, strict=True)) for block in blocks]
    return "\n\n".join([textwrap.fill(one_line(table.caption), width), *texts]) + "\n"


def _column(heading: list[str], cells: list[str], right: bool) -> list[str]:
    width = max(map(cell_len, heading + cells))

    def padded(text: str) -> str:
        space = " " * (width - cell_len(text))
        return space + text if right else text + space

    return [*map(padded, heading), "-" * width, *map(padded, cells)]
