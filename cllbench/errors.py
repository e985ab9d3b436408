"""The error for input that the user can correct."""

from collections.abc import Iterable
from difflib import get_close_matches

_MOST_LISTED = 20


class InputError(ValueError):
    """Bad input. The command prints the message as one line and exits with status 2."""


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, with the nearest one suggested."""
    by_folded = {choice.casefold(): choice for choice in known}
    choices = list(by_folded.values())
    nearest = get_close_matches(str(name).casefold(), by_folded, n=1, cutoff=0.5)
    hint = f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""
    listed = ", ".join(choices[:_MOST_LISTED]) + (", ..." if len(choices) > _MOST_LISTED else "")
    return InputError(f"unknown {kind} {name!r}.{hint} Choices: {listed}")
