"""Writing a run's report in a second process, which loads matplotlib while the first loads torch."""

import multiprocessing
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from cllbench.errors import InputError
from cllbench.report.publishing import publish


def start_reporter(folder: Path, *, ahead: bool) -> Callable[[], str]:
    """Return a function that publishes the folder's report, and returns its summary.

    With `ahead`, a fork gets ready for that now. It does so only on Linux, and before torch is loaded.
    """
    if not ahead or sys.platform != "linux" or "torch" in sys.modules:
        return lambda: publish([folder], folder)
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(
        target=_serve, args=(theirs, ours, folder), daemon=True
    )
    process.start()
    theirs.close()

    def report() -> str:
        try:
            ours.send(None)
            result = ours.recv()
        except (EOFError, ConnectionError):
            raise InputError(
                f"the report's process died. The results are kept: cllbench report {folder}"
            ) from None
        if isinstance(result, Exception):
            raise result
        return str(result)

    return report


def _serve(connection: Connection, other_end: Connection, folder: Path) -> None:
    # With the other end closed here, the connection ends when the command does. It alone answers Ctrl-C.
    other_end.close()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    # If this fails, publishing meets the same error, but only after it has written results.csv.
    with suppress(Exception):
        from cllbench.report.page import load_renderers

        load_renderers()
    with suppress(EOFError, ConnectionError):
        connection.recv()
        try:
            result: str | Exception = publish([folder], folder)
        except Exception as error:
            error.add_note(traceback.format_exc())
            result = error
        connection.send(result)
