"""What `tox -e bench -- [CONFIG] [FLAGS]` runs: `cllbench run`, then `cllbench theory`, into one folder."""

import io
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, redirect_stdout
from itertools import islice
from pathlib import Path
from typing import Any

import typer

from cllbench.cli import build_app
from cllbench.cli import main as cllbench

_STEPS = ("run", "theory")
_BOUNDS = {"theorem5": "The paper's Theorem 5", "paired_tail": "This project's paired bound"}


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
    return flag in ("--n", "--method", "--param", "--phi") or (
        flag == "--sensitive" and ("," in value or value.casefold() == "each")
    )


def findings(line: Sequence[str]) -> list[str]:
    """Say in a few sentences what the folder of that `run` holds."""
    from cllbench.grid.config import RunConfig
    from cllbench.report.sections.comparison import compare
    from cllbench.report.view import results_frame
    from cllbench.study.results import load_studies
    from cllbench.study.settings import load_settings

    group: Any = typer.main.get_command(build_app())
    flags = group.commands["run"].make_context("run", list(line[1:])).params
    folder = Path(load_settings(RunConfig, "run", flags["config"], {"out": flags["out"]}).out).expanduser()
    comparison = compare(results_frame(load_studies([folder])["run"]))
    return [*_on_methods(comparison), *_on_claims(folder), f"The report is {folder / 'report.html'}."]


def _on_methods(comparison: Any) -> Iterator[str]:
    points, names = comparison.scored().query("best >= 0"), comparison.series["name"]
    if points.empty:
        return
    wins = points["best"].value_counts()
    yield f"{names[wins.index[0]]} has the best mean accuracy at {wins.iloc[0]} of {len(points)} grid points."
    (point,) = comparison.references(1).index
    accuracy = comparison.at(point)["accuracy"].dropna().sort_values(ascending=False)
    is_ceiling = comparison.series["ceiling"][accuracy.index]
    shown = [*accuracy.index[~is_ceiling][:3], *accuracy.index[is_ceiling][:1]]
    scores = ", ".join(f"{comparison.row_name(series)} {accuracy[series]:.1%}" for series in shown)
    yield f"On {comparison.name(point)}, the leaders are {scores}."


def _on_claims(folder: Path) -> Iterator[str]:
    import pandas as pd

    from cllbench.report.text import number

    verdicts = pd.read_csv(folder / "verdicts.csv") if (folder / "verdicts.csv").exists() else pd.DataFrame()
    if verdicts.empty:
        return
    claimed = verdicts[verdicts["claimed"] == "yes"]
    for claim, name in _BOUNDS.items():
        for method, rows in claimed[claimed["claim"] == claim].groupby("method", sort=False):
            outcome = (
                f"{name} failed {rows['failed'].sum():,} of {rows['checks'].sum():,} checks for {method}."
            )
            slacks = rows.dropna(subset="slack_median")
            words = " and ".join(
                f"{number(slack)} for {kind}" for kind, slack in slacks[["class", "slack_median"]].values
            )
            yield f"{outcome} Its median slack is {words}." if words and not rows["failed"].any() else outcome


def main(arguments: Sequence[str]) -> int:
    """The worst exit status. A failed cell does not stop the next step; bad input and Ctrl-C do."""
    worst, lines = 0, command_lines(arguments)
    trains = not {"--help", "--dry-run"} & set(arguments)
    for line in lines:
        print(shlex.join(["cllbench", *line]), file=sys.stderr, flush=True)
        # The report has the commands' tables, which would fill several screens.
        with redirect_stdout(io.StringIO()) if trains else nullcontext():
            worst = max(worst, cllbench(line))
        if worst > 1:
            return worst
    if trains:
        print("", *findings(lines[0]), sep="\n")
    return worst


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
