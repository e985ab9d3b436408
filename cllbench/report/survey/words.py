"""What all of a survey's views put into words alike."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from cllbench.report.blocks import ABSENT, TableBlock
from cllbench.report.text import joined

if TYPE_CHECKING:
    from cllbench.survey.sheets import Sheet

Blocks = list[Any]  # paragraphs, lists of lines, tables and figures

MAIN_ASSUMPTION = (
    "The main assumption is that each person has exactly one class, and that the sensitive one takes "
    "precedence. Someone in the sensitive class must answer none, even if a shown label fits them too. The "
    "question has to tell them so. Otherwise the sensitive share comes out too low, and may be 0."
)


def table(name: str, caption: str, columns: Mapping[str, Iterable[Any]], **layout: Any) -> TableBlock:
    cells = pd.DataFrame({heading: list(map(str, cells)) for heading, cells in columns.items()})
    return TableBlock(name, caption, cells, **layout)


def basis(sheet: "Sheet", used: int | None = None, rows: str = "responses") -> str:
    """Say what an estimate rests on: the rows that it used, their sampling, and the assumed rates."""
    used = int(sheet.used.sum()) if used is None else used
    parts = [f'{role} "{heading}"' for role, heading in sheet.sampled_by.items()]
    parts += [] if sheet.sample.guide is None else ["a guide model"]
    return f"{used:,} {rows}{f', with {joined(parts)}' if parts else ''}{assuming(sheet.options.rates[0])}"


def stated_rates(rates: Sequence[float]) -> str:
    """Put the rates of evasive, careless and skipped answers into words."""
    words = "{} are evasive", "{} are careless", "{} of those who would say none skip"
    parts = [text.format(as_given(rate)) for text, rate in zip(words, rates, strict=True) if rate]
    return joined(parts) if parts else ""


def assumed(sheet: "Sheet") -> str:
    parts = [stated_rates(rates)] if any(rates := sheet.options.rates[0]) else []
    if sheet.sample.decoys is not None:
        parts.append("a decoy label that nobody holds measures how many answer at random")
    return ", and that ".join([*parts, "other answers are true" if parts else "the answers are true"])


def assuming(rates: Sequence[float]) -> str:
    return f", if {stated_rates(rates)}" if any(rates) else ""


def level(sheet: "Sheet") -> str:
    return as_given(1 - sheet.options.delta)


def as_given(fraction: float) -> str:
    return f"{100 * fraction:.10g}%"


def percent(fraction: float) -> str:
    return ABSENT if math.isnan(fraction) else f"{fraction:z.1%}"


def interval(lower: float, upper: float, text: Callable[[float], str] = percent) -> str:
    """Round the ends outwards, so that the printed interval holds the computed one."""
    return f"{text(math.floor(1000 * lower) / 1000)} to {text(math.ceil(1000 * upper) / 1000)}"


def count(value: float) -> str:
    return ABSENT if math.isnan(value) else f"{value:,.0f}"


def factor(value: float) -> str:
    return "no limit" if math.isinf(value) else f"{value:,.2f}"


def p_value(value: float) -> str:
    return ABSENT if math.isnan(value) else "<0.001" if value < 0.001 else f"{value:.3f}"
