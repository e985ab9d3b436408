"""The error for input that the user can correct."""

from collections.abc import Iterable
from difflib import get_close_matches

_MOST_LISTED = 20
_LONGEST_CAUSE = 300


class InputError(ValueError):
    """Bad input. The command prints the message as one line and exits with status 2."""


class WriteError(InputError):
    """A file could not be written. It stops the command, where another error would only fail a cell."""


def describe(error: BaseException) -> str:
    """Return an exception's type and the first line of its message."""
    message = str(error).strip().partition("\n")[0][:_LONGEST_CAUSE]
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """Make the error for a name that is not among `known`, with the nearest one suggested."""
    by_folded = {choice.casefold(): choice for choice in known}
    choices = list(by_folded.values())
    nearest = get_close_matches(str(name).casefold(), by_folded, n=1, cutoff=0.5)
    hint = f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""
    listed = ", ".join(choices[:_MOST_LISTED]) + (", ..." if len(choices) > _MOST_LISTED else "")
    return InputError(f"unknown {kind} {name!r}.{hint} Choices: {listed}")


def missing_extra(purpose: str, extra: str) -> InputError:
    return InputError(f"{purpose} needs an extra: pip install 'cllbench[{extra}]'")


def cause_of(error: BaseException) -> str:
    """Return the message of bad input as it is, and describe any other error."""
    return str(error) if isinstance(error, InputError) else describe(error)
