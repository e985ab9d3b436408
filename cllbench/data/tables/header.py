"""Finding a table's header among its first rows, which may begin with a title."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from cllbench.data.tables.values import NOT_A_NUMBER, NUMBER, folded, has_id_heading

Record = tuple[int, list[str]]  # the line on which a row starts, and its cells

_MOST_TITLE_ROWS = 20


def header_position(records: Sequence[Record], expected: Collection[str]) -> int:
    """Return which record is the header: the first full-width row.

    The `expected` headings, which are folded, matter only if that row holds none of them. A row above it may
    then be a header that lacks a heading, and a row below it the header under a full-width title.
    """
    rows = [cells for _, cells in records]
    filled = [sum(1 for cell in cells if cell.strip()) for cells in rows]
    usual, reach, width = _usual(filled), _usual(map(extent, rows)), _usual(map(len, rows))
    # A header may leave one cell empty, above row numbers.
    wide = [i for i, count in enumerate(filled) if count >= max(usual - 1, min(usual, 2))]
    first = next((i for i in wide if extent(rows[i]) >= reach and len(rows[i]) >= width), wide[0])
    # A header that lacks its last headings is narrower than its rows, but it stands above numbers.
    first = next((i for i in range(first) if filled[i] > 1 and _heads_numbers(rows[i], rows[i + 1 :])), first)
    above = [i for i in range(first) if filled[i] > max(1, usual / 2)]
    below = [i for i in wide if first < i < _MOST_TITLE_ROWS and _heads_numbers(rows[i], rows[i + 1 :])]
    # Without its heading of labels or answers the table would be refused anyway. Ids are never required.
    if first + 1 in wide and not all(map(has_id_heading, expected)):
        below.append(first + 1)
    return next((i for i in [first, *above, *below] if holds_any(rows[i], expected)), first)


def holds_any(cells: Iterable[object], expected: Collection[str]) -> bool:
    return any(folded(cell) in expected for cell in cells if cell)


def extent(cells: Sequence[str]) -> int:
    """Return the number of cells up to the last one that is filled."""
    end = len(cells)
    while end and not cells[end - 1].strip():
        end -= 1
    return end


def _usual(sizes: Iterable[int]) -> int:
    counts = Counter(sizes)
    return max(counts, key=lambda size: (counts[size], size))


def _heads_numbers(cells: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Tell whether a row holds only words, of which one stands above nothing but numbers."""
    if not below or any(NUMBER.fullmatch(cell.strip()) for cell in cells):
        return False
    return any(
        heading.strip().lower() not in NOT_A_NUMBER and all(NUMBER.fullmatch(cell.strip()) for cell in column)
        for heading, *column in zip(cells, *below, strict=False)
    )
