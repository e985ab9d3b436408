"""Assembling the report on the studies in one or more folders."""

import gc
import json
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from cllbench.document.folder import PAGE, ReportFolder
from cllbench.errors import InputError
from cllbench.messages import line_width, say, show
from cllbench.report.results import results_frame
from cllbench.report.view import View
from cllbench.study.loading import Studies, load_studies
from cllbench.text import csv_text

_TABLES = (
    "results.csv",
    "theory.csv",
    "theory_checks.csv",
    "theory_repeats.csv",
    "verdicts.csv",
    "bounds.csv",
)
_MOST_NAMES = 6


def output_folder(out: str, data: Sequence[str]) -> Path:
    """`--out`, checked not to put the report in the place of the data."""
    folder = Path(out).expanduser()
    for spec in data:
        if Path(spec).expanduser().resolve() in [(folder / name).resolve() for name in _TABLES]:
            raise InputError(f"the report would replace the data file {spec}: choose another --out")
    return folder


def publish(folders: Sequence[Path], out: Path, view: View | None = None) -> str:
    """Write the report on the folders' studies into `out`, and announce it. Returns its summary."""
    view, thresholds = view or View(), gc.get_threshold()
    # At the usual threshold, walking a large study's records again and again takes a sixth of the time.
    gc.set_threshold(100_000)
    try:
        # Arrow's strings refuse a file name that is not valid UTF-8.
        with pd.option_context("mode.string_storage", "python"):
            summary = _publish(load_studies(folders, view.every_run), out, view)
    finally:
        gc.set_threshold(*thresholds)
    announce(summary, out)
    return summary


def announce(summary: str, out: Path) -> None:
    show(summary)
    say(f"report: {out / PAGE}")


def _publish(studies: Studies, out: Path, view: View) -> str:
    run, experiment, nets = studies.get("run"), studies.get("theory"), studies.get("bounds")
    if not run and view != View():
        raise InputError("the flags choose among the results of cllbench run, and there are none")
    folder = ReportFolder(out)
    # The CSV files come first, before matplotlib even loads: they are what a long study must not lose.
    if run:
        results = results_frame(run, out)
        chosen = view.select(results)
        folder.write({"results.csv": csv_text(results.drop(columns="key"))})
    if experiment or nets:
        import theory.report

        tables = theory.report.tables(experiment) if experiment else {}
        tables |= theory.report.net_tables(nets) if nets else {}
        folder.write({name: csv_text(frame) for name, frame in tables.items()})

    from cllbench.document.blocks import joined
    from cllbench.document.page import report_files
    from cllbench.document.terminal import terminal_text
    from cllbench.report.origin import origin, origin_section
    from cllbench.report.sections import run_sections

    facts = origin(studies)
    sections = run_sections(run, chosen, view) if run else []
    if experiment:
        from theory.trained import measure_trained

        trained = measure_trained(run, experiment.records[0]["delta"]) if run else None
        sections += theory.report.sections(experiment, trained)
    if nets:
        sections += theory.report.net_sections(nets)
    sections = sorted(joined([*sections, origin_section(facts)]), key=lambda section: section.appendix)
    provenance = json.dumps(facts, indent=2, ensure_ascii=False) + "\n"
    folder.write({"provenance.json": provenance} | report_files(_title(studies), sections))
    folder.remove_stale()

    return "\n".join(terminal_text(section.summary, line_width()) for section in sections if section.summary)


def _title(studies: Studies) -> str:
    names = list({str(record.get("data")): None for study in studies.values() for record in study.records})
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return f"Results on {', '.join(names[:_MOST_NAMES])}{more}"
