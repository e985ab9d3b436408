"""`cllbench report` and `cllbench status`."""

from pathlib import Path
from typing import Annotated

import typer

from cllbench.errors import InputError

_MOST_REASONS = 5


def report(
    folders: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="Output folders of run, theory or bounds.")
    ],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where to write. Needed with several folders.")
    ] = None,
    method: Annotated[
        str | None, typer.Option(metavar="LIST", help="Only these methods, in this order.")
    ] = None,
    metric: Annotated[
        str, typer.Option(metavar="COLUMN", help="The score to compare by, such as sensitive_f1.")
    ] = "accuracy",
    reference: Annotated[
        str | None, typer.Option(metavar="METHOD", help="Test the others against it. Default: the best.")
    ] = None,
    name: Annotated[
        list[str] | None,
        typer.Option(metavar="OLD=NEW", help="A method's or data set's name to show. Repeat it for more."),
    ] = None,
    every_run: Annotated[
        bool, typer.Option("--all", help="Every stored cell, not just the last run's.")
    ] = False,
) -> None:
    """Write the tables, figures and page again from stored results. Several folders are merged."""
    distinct = {folder.resolve(): folder for folder in folders}
    if out is None and len(distinct) > 1:
        raise InputError("a report on several folders needs a folder of its own: add --out DIR")
    out = out or folders[0]
    if (out / "store").is_dir() and list(distinct) != [out.resolve()]:
        raise InputError(f"--out {out} holds a study with a report of its own: choose another folder")

    from cllbench.publishing import publish
    from cllbench.report.view import View

    publish(list(distinct.values()), out, View.of_flags(method, metric, reference, name or (), every_run))


def status(folder: Annotated[Path, typer.Argument(metavar="DIR", help="An output folder.")]) -> None:
    """Count the done, failed and missing cells of the last run, theory and bounds commands."""
    from collections import Counter

    from cllbench.messages import one_line, show
    from cllbench.study.loading import MISSING, load_studies

    for client, study in load_studies([folder]).items():
        done, failed, missing = study.counts()
        skipped = sum(len(plan.skipped) for plan in study.plans)
        show(f"{client}: {done} done, {failed} failed, {missing} missing, {skipped} skipped\n")
        reasons = Counter(r["status"] for r in study.records if r["status"] not in ("ok", MISSING))
        for reason, count in reasons.most_common(_MOST_REASONS):
            show(f"  {count} x {one_line(reason)}\n")
