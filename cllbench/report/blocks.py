"""What a report is made of. All text is plain: each renderer escapes it for its own format."""

from collections.abc import Callable
from dataclasses import dataclass, field

import matplotlib.figure
import pandas as pd


@dataclass(frozen=True)
class Table:
    """Shown on the page, and written to tables/NAME.md and tables/NAME.tex. Cells are formatted strings."""

    name: str
    caption: str
    cells: pd.DataFrame


@dataclass(frozen=True)
class Figure:
    """Shown on the page, and written to figures/NAME.png and figures/NAME.pdf."""

    name: str
    caption: str
    draw: Callable[[], matplotlib.figure.Figure]


@dataclass(frozen=True)
class Section:
    """A heading and what stands under it; a string is a paragraph."""

    title: str
    blocks: list[str | Table | Figure] = field(default_factory=list)
    # Shown in the terminal too.
    summary: Table | None = None
