"""Assembling the report on some folders' studies."""

import gc
import json
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from cllbench.data.tables.writer import csv_text
from cllbench.errors import InputError
from cllbench.messages import line_width, say, show
from cllbench.report.blocks import PAGE, merged
from cllbench.report.folder import ReportFolder
from cllbench.report.provenance import provenance_of, provenance_section
from cllbench.report.terminal import terminal_text
from cllbench.report.view import View, results_frame
from cllbench.study.results import Studies, load_studies

_TABLES = (
    "results.csv",
    "theory.csv",
    "theory_checks.csv",
    "theory_prices.csv",
    "theory_repeats.csv",
    "verdicts.csv",
    "bounds.csv",
)
_MOST_NAMES = 6


def output_folder(out: str, data: Sequence[str]) -> Path:
    """Return `--out` as a path, and refuse one where the report would replace the data."""
    folder = Path(out).expanduser()
    for spec in data:
        if Path(spec).expanduser().resolve() in [(folder / name).resolve() for name in _TABLES]:
            raise InputError(f"the report would replace the data file {spec}: choose another --out")
    return folder


def publish(folders: Sequence[Path], out: Path, view: View | None = None) -> str:
    """Write the report on the folders' studies into `out`, announce it, and return its summary."""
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

    from cllbench.report.page import report_files
    from cllbench.report.sections.outline import run_sections

    facts = provenance_of(studies)
    sections = run_sections(run, chosen, view) if run else []
    if experiment:
        from theory.bounds.trained import measure_trained
        from theory.report.outline import theory_sections

        trained = measure_trained(run, experiment.records[0]["delta"]) if run else None
        sections += theory_sections(experiment, trained)
    if nets:
        from theory.report.nets import bound_sections

        sections += bound_sections(nets)
    sections = sorted(merged([*sections, provenance_section(facts)]), key=lambda section: section.appendix)
    provenance = json.dumps(facts, indent=2, ensure_ascii=False) + "\n"
    folder.write({"provenance.json": provenance} | report_files(_title(studies), sections))
    folder.remove_stale()

    return "\n".join(terminal_text(section.summary, line_width()) for section in sections if section.summary)


def _title(studies: Studies) -> str:
    names = list({str(record.get("data")): None for study in studies.values() for record in study.records})
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return f"Results on {', '.join(names[:_MOST_NAMES])}{more}"
