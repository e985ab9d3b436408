"""`cllbench report` and `cllbench status`, and the report with which `run` and `theory` end."""

import gc
import json
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cllbench.errors import InputError

if TYPE_CHECKING:
    from cllbench.grid.study import Study

_MOST_REASONS = 5
_TABLES = ("results.csv", "theory.csv", "theory_checks.csv", "verdicts.csv")
_MOST_NAMES = 6


def report(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Output folders of run or theory.")],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where to write. Needed with several folders.")
    ] = None,
) -> None:
    """Write the tables, figures and page again from stored results. Several folders are merged."""
    distinct = {folder.resolve(): folder for folder in folders}
    if out is None and len(distinct) > 1:
        raise InputError("a report on several folders needs a folder of its own: add --out DIR")
    out = out or folders[0]
    if (out / "store").is_dir() and list(distinct) != [out.resolve()]:
        raise InputError(f"--out {out} holds a study with a report of its own: choose another folder")
    publish(list(distinct.values()), out)


def status(folder: Annotated[Path, typer.Argument(metavar="DIR", help="An output folder.")]) -> None:
    """Count the done, failed and missing cells of the last run and theory commands."""
    from collections import Counter

    from cllbench.grid.study import MISSING
    from cllbench.messages import one_line

    for kind, study in _studies([folder]).items():
        done, failed, missing = study.counts()
        skipped = sum(len(plan.skipped) for plan in study.plans)
        _print(f"{kind}: {done} done, {failed} failed, {missing} missing, {skipped} skipped\n")
        reasons = Counter(r["status"] for r in study.records if r["status"] not in ("ok", MISSING))
        for reason, count in reasons.most_common(_MOST_REASONS):
            _print(f"  {count} x {one_line(reason)}\n")


def output_folder(out: str, data: Sequence[str]) -> Path:
    """`--out`, checked not to put the report in the place of the data."""
    folder = Path(out).expanduser()
    for spec in data:
        if Path(spec).expanduser().resolve() in [(folder / name).resolve() for name in _TABLES]:
            raise InputError(f"the report would replace the data file {spec}: choose another --out")
    return folder


def publish(folders: Sequence[Path], out: Path) -> None:
    """Write the report on the folders' studies into `out`, print its summary, and say where it is."""
    import pandas as pd

    thresholds = gc.get_threshold()
    # At the usual threshold, walking a large study's records again and again takes a sixth of the time.
    gc.set_threshold(100_000)
    try:
        # Arrow's strings refuse a file name that is not valid UTF-8.
        with pd.option_context("mode.string_storage", "python"):
            _publish(_studies(folders), out)
    finally:
        gc.set_threshold(*thresholds)


def _publish(studies: dict[str, "Study"], out: Path) -> None:
    from cllbench.messages import say
    from cllbench.report.folder import ReportFolder
    from cllbench.report.results import results_frame
    from cllbench.text import csv_text

    run, experiment = studies.get("run"), studies.get("theory")
    folder = ReportFolder(out)
    # The CSV files come first: they are what a long study must not lose.
    if run:
        results = results_frame(run)
        folder.write({"results.csv": csv_text(results.drop(columns="key"))})
    if experiment:
        import theory.report

        folder.write({name: csv_text(frame) for name, frame in theory.report.tables(experiment).items()})

    from cllbench.report.origin import origin, origin_section
    from cllbench.report.page import PAGE, report_files
    from cllbench.report.sections import run_sections
    from cllbench.report.terminal import terminal_text

    facts = origin(studies)
    sections = [
        *(run_sections(run, results) if run else []),
        *(theory.report.sections(experiment, run) if experiment else []),
        origin_section(facts),
    ]
    sections.sort(key=lambda section: section.appendix)
    provenance = json.dumps(facts, indent=2, ensure_ascii=False) + "\n"
    folder.write({"provenance.json": provenance} | report_files(_title(studies), sections))
    folder.remove_stale()

    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else 80
    _print("\n".join(terminal_text(section.summary, width) for section in sections if section.summary))
    say(f"report: {out / PAGE}")


def _studies(folders: Sequence[Path]) -> dict[str, "Study"]:
    from cllbench.grid.study import load_study

    for folder in folders:
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder" if folder.exists() else f"no such folder: {folder}")
    studies = {kind: study for kind in ("run", "theory") if (study := load_study(folders, kind))}
    found = {store.folder for study in studies.values() for store in study.stores}
    for folder in folders:
        if folder not in found:
            raise InputError(f"{folder} holds no results: give the --out of cllbench run or cllbench theory")
    return studies


def _title(studies: dict[str, "Study"]) -> str:
    names = list({str(record.get("data")): None for study in studies.values() for record in study.records})
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return f"Results on {', '.join(names[:_MOST_NAMES])}{more}"


def _print(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), end="", flush=True)
