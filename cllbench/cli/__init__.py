"""The `cllbench` command. Its modules import the library inside each command, so that --help is instant."""

import atexit
import gc
import shlex
import signal
import sys
from collections.abc import Sequence
from typing import Any

import typer

from cllbench.cli import studies, survey
from cllbench.errors import InputError


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status: 0 done, 1 some cell failed, 2 bad input, 130 stopped."""
    if arguments is None:
        _collect_less()
    words = list(sys.argv[1:] if arguments is None else arguments)
    command = typer.main.get_command(build_app())
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        status = command.main(words or ["--help"], prog_name="cllbench", standalone_mode=False)
    except InputError as error:
        return _fail(f"error: {error}", 2)
    except OSError as error:
        return _fail(
            f"error: {error.strerror or error}" + (f": {error.filename}" if error.filename else ""), 2
        )
    except MemoryError as error:
        return _fail(f"error: out of memory. {error}", 2)
    except (KeyboardInterrupt, typer.Abort):
        status = 130
    except Exception as error:
        # Typer does not export the base class of its usage errors.
        if not hasattr(error, "format_message"):
            raise
        return _fail(f"error: {error.format_message()}", 2)
    finally:
        signal.signal(signal.SIGTERM, previous)
    if status == 130:
        again = shlex.join(["cllbench", *words])
        return _fail(f"stopped. Finished work is kept; to go on, run the same command again: {again}", 130)
    _warn_of_repeats(command, words)
    return int(status or 0)


def _collect_less() -> None:
    """Spare the command's own process the collector's walks over all that torch and pandas define.

    They take a second during the imports, and another at the exit. Young cycles are still freed.
    """
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, 1_000)
    atexit.register(gc.freeze)


def _warn_of_repeats(app: Any, words: Sequence[str]) -> None:
    """Of a flag that takes a list, only the last counts, though a user may expect them to add up."""
    flags = [word.partition("=")[0] for word in words if word.startswith("--")]
    for option in app.commands[words[0]].params if words and words[0] in app.commands else ():
        flag, takes_list = option.opts[0], option.metavar == "LIST" or "," in (option.metavar or "")
        if takes_list and not option.multiple and flags.count(flag) > 1:
            _say(f"warning: only the last {flag} counted; give several values as a list with commas")


def _say(message: str) -> None:
    from cllbench.messages import say

    say(" ".join(message.splitlines()))


def _fail(message: str, status: int) -> int:
    _say(message)
    return status


def build_app() -> typer.Typer:
    app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)

    @app.callback()
    def _root() -> None:
        """Benchmark, check and use learning from concealed labels."""

    app.command()(studies.run)
    app.command()(studies.theory)
    app.command()(studies.bounds)
    app.command("list")(studies.list_names)
    app.command()(studies.check)
    app.command()(studies.report)
    app.command()(studies.status)
    survey.register(app)
    return app
