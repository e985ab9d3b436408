"""When two spellings are one name or one value."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from decimal import Decimal

NUMBER = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,3})?")
# What programs write for a number that is missing, in lower case.
NOT_A_NUMBER = ("", "na", "n/a", "#n/a", "nan", "null", "?")
TRUTH_VALUES = {"false": 0, "true": 1}
_DECIMAL = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?")


def folded(text: object) -> str:
    """What is left of a name once letter case and stray spaces are set aside."""
    return " ".join(unicodedata.normalize("NFKC", str(text)).casefold().split())


def composed(text: str) -> str:
    """`é` as one character, whether it was stored as one or as two."""
    return unicodedata.normalize("NFC", text)


def value_key(cell: str) -> str | Decimal:
    """What a value keeps when a program changes its type: `True`, `1`, `1.0` and `1,0` have one key."""
    text = folded(cell)
    number = re.sub(r",(?![0-9]{3}$)", ".", str(TRUTH_VALUES.get(text, text)))  # 1,000 may be a thousand
    return Decimal(number) if NUMBER.fullmatch(number) else text


def class_name(text: str) -> str:
    """A label as it is named: programs write the class 10 as `10.0` or `1.0e+01`. `1E1` may be a code."""
    text = composed(text.strip())
    if NUMBER.fullmatch(text) and re.search(r"\.[0-9]*[eE]|[eE][+-]", text):
        text = format(Decimal(repr(float(text))), "f")
    return re.sub(r"^(-?[0-9]+)[.,]0+$", r"\1", text)


def near_duplicates(names: Sequence[str], place: str) -> list[str]:
    """A message, if two names may be a slip. They may also be two real values, so they are kept apart."""
    spellings: dict[object, str] = {}
    for name in names:
        if (first := spellings.setdefault(value_key(name.removesuffix(".")), name)) != name:
            return [f"{place}: {first!r} and {name!r} are spelt almost alike, but are kept apart"]
    return []


def some(names: Sequence[str], most: int = 8) -> str:
    """The first few names, for a message."""
    return ", ".join(map(repr, names[:most])) + (", ..." if len(names) > most else "")


def sorted_classes(names: Iterable[str]) -> tuple[str, ...]:
    """Numbers first, in order of size, and then words."""
    return tuple(sorted(set(names), key=lambda n: (0, Decimal(n), n) if _DECIMAL.fullmatch(n) else (1, 0, n)))


def absent_labels(cells: Iterable[str]) -> set[str]:
    """The cells that are no class. `nan` and `NA` are a class among words, but a gap among numbers."""
    words = {cell for cell in cells if not NUMBER.fullmatch(class_name(cell))}
    return {""} | (words if all(word.lower() in NOT_A_NUMBER for word in words) else set())
