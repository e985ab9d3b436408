"""Assembling the report on some folders' studies and their provenance, and writing it with no file lost."""

import gc
import hashlib
import json
import re
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from cllbench.data.tables.writer import csv_text
from cllbench.errors import InputError
from cllbench.files import write_atomically
from cllbench.messages import line_width, say, show, warn
from cllbench.report.blocks import PAGE, Section, TableBlock, joined, shortened, terminal_text
from cllbench.report.view import View, results_frame
from cllbench.study.store import Studies, load_studies

_MANIFEST_FORMAT = 1
_PROVENANCE_FORMAT = 1
_MANIFEST = ".report-files.json"
_NAME = re.compile(r"((figures|tables)/)?\w[\w.-]*")
_TABLES = (
    "results.csv",
    "theory.csv",
    "theory_checks.csv",
    "theory_repeats.csv",
    "verdicts.csv",
    "bounds.csv",
)
_MOST_NAMES = 6
_MOST_COMMANDS = 12
_MOST_HASHES = 40


class ReportFolder:
    """Keeps a list of the files written, each with a hash: only such a file, unedited, is ever lost."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._earlier = self._listed()
        self._written: dict[str, str] = {}

    def write(self, files: dict[str, str | bytes]) -> None:
        contents = {
            name: c.encode(errors="replace") if isinstance(c, str) else c for name, c in files.items()
        }
        self._written |= {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
        # Listed before they exist, so that a command killed here leaves no file unlisted.
        self._list(self._earlier | set(self._written.items()))
        for name, content in contents.items():
            if not self._holds(name, self._written[name]):
                self._keep_if_foreign(name)
                write_atomically(self.path / name, content)

    def remove_stale(self) -> None:
        for name, digest in self._earlier:
            if name not in self._written and self._holds(name, digest):
                (self.path / name).unlink(missing_ok=True)
        self._list(set(self._written.items()))

    def _keep_if_foreign(self, name: str) -> None:
        digests = (digest for listed, digest in self._earlier if listed == name)
        if (self.path / name).is_file() and not any(self._holds(name, digest) for digest in digests):
            kept = self.path / "replaced" / f"{time.time_ns()}-{Path(name).name}"
            kept.parent.mkdir(exist_ok=True)
            (self.path / name).rename(kept)
            warn(f"{self.path / name} was edited, or not written by a report; moved to {kept}")

    def _holds(self, name: str, digest: str) -> bool:
        if not (self.path / name).is_file():
            return False
        with (self.path / name).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == digest

    def _list(self, files: set[tuple[str, str]]) -> None:
        write_atomically(
            self.path / _MANIFEST, json.dumps({"format": _MANIFEST_FORMAT, "files": sorted(files)})
        )

    def _listed(self) -> set[tuple[str, str]]:
        try:
            files = json.loads((self.path / _MANIFEST).read_bytes())["files"]
            return {(name, str(digest)) for name, digest in files if _NAME.fullmatch(name)}
        except (OSError, ValueError, KeyError, TypeError):
            return set()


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

    facts = _provenance(studies)
    sections = run_sections(run, chosen, view) if run else []
    if experiment:
        from theory.bounds.trained import measure_trained
        from theory.report.outline import theory_sections

        trained = measure_trained(run, experiment.records[0]["delta"]) if run else None
        sections += theory_sections(experiment, trained)
    if nets:
        from theory.report.nets import bound_sections

        sections += bound_sections(nets)
    sections = sorted(joined([*sections, _provenance_section(facts)]), key=lambda section: section.appendix)
    provenance = json.dumps(facts, indent=2, ensure_ascii=False) + "\n"
    folder.write({"provenance.json": provenance} | report_files(_title(studies), sections))
    folder.remove_stale()

    return "\n".join(terminal_text(section.summary, line_width()) for section in sections if section.summary)


def _title(studies: Studies) -> str:
    names = list({str(record.get("data")): None for study in studies.values() for record in study.records})
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return f"Results on {', '.join(names[:_MOST_NAMES])}{more}"


def _provenance(studies: Studies) -> dict[str, Any]:
    """Return the config, versions and hardware of each command behind the studies, and the data's hashes."""
    commands = [
        {"command": kind, **plan.provenance, "config": plan.config}
        for kind, study in studies.items()
        for plan in study.plans
    ]
    pairs = {(r.get("data"), r.get("data_hash")) for study in studies.values() for r in study.records}
    hashes = sorted((name, digest) for name, digest in pairs if digest)
    return {
        "format": _PROVENANCE_FORMAT,
        "commands": commands,
        "data": [{"name": n, "hash": h} for n, h in hashes],
    }


def _provenance_section(facts: dict[str, Any]) -> Section:
    blocks: list[Any] = ["provenance.json holds all of this in full."]
    for number, command in enumerate(facts["commands"][:_MOST_COMMANDS], 1):
        made_with = {name: value for name, value in command.items() if name not in ("command", "config")}
        entries = [*made_with.items(), *command["config"].items()]
        rows = [(name, _text(value)) for name, value in entries if value not in (None, [], ())]
        heading = ", ".join(str(made_with[k]) for k in ("date", "hardware") if k in made_with)
        blocks.append(
            TableBlock(
                f"provenance_{number}",
                f"The versions, device and settings of cllbench {command['command']}.",
                pd.DataFrame(rows, columns=["Item", "Value"]),
                folded=f"cllbench {command['command']}: {heading}",
            )
        )
    if facts["data"]:
        hashes = pd.DataFrame(facts["data"][:_MOST_HASHES]).set_axis(["Data", "Hash of its content"], axis=1)
        blocks.append(TableBlock("data_hashes", "The data that was used.", hashes))
    return Section("Provenance", blocks, appendix=True)


def _text(value: Any) -> str:
    items = value if isinstance(value, list) else [value]
    return shortened(", ".join(item if isinstance(item, str) else json.dumps(item) for item in items))
