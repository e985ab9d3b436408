"""What `tox -e bench -- [CONFIG] [FLAGS]` runs: `cllbench run`, then `cllbench theory`, into one folder."""

import shlex
import sys
from collections.abc import Sequence
from itertools import islice
from typing import Any

import typer

from cllbench.cli import build_app
from cllbench.cli import main as cllbench

_STEPS = ("run", "theory")


def command_lines(arguments: Sequence[str]) -> list[list[str]]:
    """Each flag goes to the commands that have it. One that neither has goes to `run`, which refuses it."""
    if "--help" in arguments:
        return [[step, "--help"] for step in _STEPS]
    group: Any = typer.main.get_command(build_app())
    options = {
        step: {
            flag: option
            for option in group.commands[step].params
            for flag in (*option.opts, *option.secondary_opts)
        }
        for step in _STEPS
    }
    configs: list[str] = []
    flags: dict[str, list[str]] = {step: [] for step in _STEPS}
    words = iter(arguments)
    for word in words:
        if not word.startswith("-"):
            configs.append(word)
            continue
        flag = word.partition("=")[0]
        steps = [step for step in _STEPS if flag in options[step]]
        takes_value = steps and word == flag and not options[steps[0]][flag].is_flag
        given = [word, *islice(words, 1)] if takes_value else [word]
        for step in steps if steps and not _for_run_alone("=".join(given)) else ["run"]:
            flags[step] += given
    steps = ["run"] if "--dry-run" in arguments else list(_STEPS)
    return [[step, *(configs or ["quick"]), *flags[step]] for step in steps]


def _for_run_alone(setting: str) -> bool:
    """The theory experiment has sizes, methods and φ of its own, and takes one sensitive class."""
    flag, _, value = setting.partition("=")
    return flag in ("--n", "--method", "--phi") or (
        flag == "--sensitive" and ("," in value or value.casefold() == "each")
    )


def main(arguments: Sequence[str]) -> int:
    """The worst exit status. A failed cell does not stop the next step; bad input and Ctrl-C do."""
    worst = 0
    for line in command_lines(arguments):
        print(shlex.join(["cllbench", *line]), file=sys.stderr, flush=True)
        worst = max(worst, cllbench(line))
        if worst > 1:
            break
    return worst


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
