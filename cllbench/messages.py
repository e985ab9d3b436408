"""Progress and messages, which go to stderr, and results, which go to stdout."""

import shutil
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

_MOST_REASONS = 8
_recordings: list[list[str]] = []


def one_line(text: str) -> str:
    """`text` with no character that a terminal would act on."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def say(text: str) -> None:
    print(one_line(text), file=sys.stderr, flush=True)
    for lines in _recordings:
        lines.append(text)


@contextmanager
def recording() -> Iterator[list[str]]:
    """Gives a list that collects what is said meanwhile."""
    _recordings.append([])
    try:
        yield _recordings[-1]
    finally:
        _recordings.pop()


def line_width() -> int:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else 80


def warn(text: str) -> None:
    say(f"warning: {text}")


def show(text: str) -> None:
    """Print a result. A character that stdout cannot encode is spelled out."""
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), end="", flush=True)


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"


def say_reasons(heading: str, reasons: Iterable[str], thing: str) -> None:
    """The commonest reasons, each with how many things it holds for."""
    counts = Counter(reasons)
    for reason, count in counts.most_common(_MOST_REASONS):
        say(f"{heading}: {counted(count, thing)}: {reason}")
    if len(counts) > _MOST_REASONS:
        say(f"{heading}: and for {counted(len(counts) - _MOST_REASONS, 'more reason')}; see the report")


def progress_bar() -> Progress:
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    return Progress(*columns, TimeRemainingColumn(elapsed_when_finished=True), console=Console(stderr=True))
