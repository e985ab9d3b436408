"""Progress and messages, which go to stderr, and results, which go to stdout."""

import shutil
import sys
import threading
import traceback
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

_MOST_REASONS = 8
_SECONDS_BETWEEN_LINES = 20.0
_recordings: list[list[str]] = []


def one_line(text: str) -> str:
    """Spell out each character that a terminal would act on."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def say(text: str) -> None:
    print(one_line(text), file=sys.stderr, flush=True)
    for lines in _recordings:
        lines.append(text)


@contextmanager
def recording() -> Iterator[list[str]]:
    """Give a list that collects what is said meanwhile."""
    _recordings.append([])
    try:
        yield _recordings[-1]
    finally:
        _recordings.pop()


def line_width() -> int:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else 80


def warn(text: str) -> None:
    say(f"warning: {text}")


def warn_caller(text: str) -> None:
    """Give a Python warning that points at the line which called the package."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
    depth = next((depth for depth, name in enumerate(modules, 1) if not name.startswith("cllbench.")), 1)
    warnings.warn(text, UserWarning, stacklevel=depth)


def show(text: str) -> None:
    """Print a result. A character that stdout cannot encode is spelled out."""
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), end="", flush=True)


def counted(count: int, thing: str) -> str:
    return f"1 {thing}" if count == 1 else f"{count:,} {thing}s"


def say_reasons(heading: str, reasons: Iterable[str], thing: str) -> None:
    """Say the commonest reasons, each with how many things it holds for."""
    counts = Counter(reasons)
    for reason, count in counts.most_common(_MOST_REASONS):
        say(f"{heading}: {counted(count, thing)}: {reason}")
    if len(counts) > _MOST_REASONS:
        say(f"{heading}: and for {counted(len(counts) - _MOST_REASONS, 'more reason')}; see the report")


class _LoggedProgress(Progress):
    """A log or a pipe gets a bar only at its end, so meanwhile it gets a line now and then."""

    def start(self) -> None:
        if not (self.live.is_started or self.console.is_interactive or self.console.is_jupyter):
            self._stopped = threading.Event()
            threading.Thread(target=self._write_lines, args=[self._stopped], daemon=True).start()
        super().start()

    def stop(self) -> None:
        if hasattr(self, "_stopped"):
            self._stopped.set()
        super().stop()

    def _write_lines(self, stopped: threading.Event) -> None:
        while not stopped.wait(_SECONDS_BETWEEN_LINES):
            for task in self.tasks:
                elapsed = timedelta(seconds=round(task.elapsed or 0))
                line = f"{task.description}: {task.percentage:.1f}% after {elapsed}"
                print(one_line(line), file=sys.stderr, flush=True)


def progress_bar() -> Progress:
    """The clock runs even while one long step does."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    clocks = TimeElapsedColumn(), TextColumn("so far,"), TimeRemainingColumn(), TextColumn("left")
    return _LoggedProgress(*columns, *clocks, console=Console(stderr=True))


@contextmanager
def training_bar(name: str) -> Iterator[Callable[[float], None]]:
    """Give a function that takes the share of the work that is done."""
    bar = progress_bar()
    task = bar.add_task(name, total=1)

    def advance(share_done: float) -> None:
        bar.start()  # only now, so that a bad option leaves its message and no bar
        bar.update(task, completed=share_done)

    try:
        yield advance
    finally:
        if bar.live.is_started:
            bar.stop()


def first_few(items: Sequence[str], most: int = 8) -> str:
    return ", ".join(items[:most]) + (", ..." if len(items) > most else "")


def quoted(names: Sequence[str], most: int = 8) -> str:
    """Quote the first few names, for a message."""
    return first_few([repr(name) for name in names], most)
