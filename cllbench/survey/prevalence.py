"""`cllbench shares`: each class's share of a sheet, and of its subgroups."""

from pathlib import Path

import numpy as np
import pandas as pd

from cllbench import limits
from cllbench.data.tables.values import name_warnings, sorted_names
from cllbench.messages import warn
from cllbench.survey import figures, printing
from cllbench.survey.analysis import Analysis, AnalysisOptions
from cllbench.survey.sampling import Estimate
from cllbench.survey.shares import ShareEstimator
from cllbench.survey.sheets import SheetLayout

_EMPTY = "(missing)"
_MOST_PANELS = 6


def report_shares(path: Path, layout: SheetLayout, options: AnalysisOptions, by: str | None) -> None:
    analysis = Analysis(path, layout, options, "--by", [by] if by else [])
    groups, classes, delta = _groups(analysis), analysis.sheet.classes, options.delta
    if options.figure:
        figures.check_rows(len(groups) if by else classes.K + 1)
    analysis.fit_pilot()
    results, frames = {}, {}
    for rates in analysis.tried_rates:
        estimator = ShareEstimator(analysis.labels(rates), analysis.pilot, analysis.sampling)
        kind = "exact" if estimator.is_exact else "approximate"
        # (share, lower and upper; groups; classes)
        results[rates] = np.stack([estimator.of(rows, delta) for rows in groups.values()], axis=1)
        columns = dict(
            zip(("share", "lower", "upper"), results[rates].clip(0, 1).reshape(3, -1), strict=True)
        )
        index = pd.MultiIndex.from_product([groups, classes.names], names=["group", "class"])
        frames[rates] = pd.DataFrame(columns, index).reset_index().assign(interval=kind)

    assumed, names = results[options.rates[0]], [f"{analysis.columns[0]}={g}" if g else "all" for g in groups]
    lines = [f"Estimated shares, from {analysis.basis()}{printing.assuming(options.rates[0])}:"]
    for place, (name, rows) in enumerate(zip(names, groups.values(), strict=True)):
        if place > 0:
            lines += ["", f"{name}, {rows.sum():,} responses:"]
        lines += printing.share_lines(Estimate(*assumed[:, place]), classes, delta)
    sensitive = {rates: Estimate(*result[..., -1]).clipped() for rates, result in results.items()}
    lines += [
        "",
        f"The intervals are {kind}.",
        "",
        f"The share of {classes.sensitive}, if some answers are untrue:",
    ]
    lines += printing.rate_lines(names, sensitive, printing.percent, printing.interval)
    printing.show_lines(lines + analysis.coin_lines())
    analysis.write(frames)
    if options.figure:
        percents, axis = (
            100 * assumed.clip(0, 1),
            f"share (%), with its {kind} {printing.level(delta)} interval",
        )
        drawn = range(classes.K + 1) if classes.K < _MOST_PANELS else [classes.K]
        if by:
            figures.draw(
                options.figure, names, {classes.names[c]: Estimate(*percents[..., c]) for c in drawn}, axis
            )
        else:
            figures.draw(options.figure, classes.names, {"": Estimate(*percents[:, 0])}, axis)


def _groups(analysis: Analysis) -> dict[str, np.ndarray]:
    """Return a mask of the rows for each value of --by, after "" for the whole sample."""
    groups = {"": np.ones(len(analysis.table), bool)}
    for heading in analysis.columns:
        cells = analysis.table.names(heading)
        cells[cells == ""] = _EMPTY
        names = sorted_names(cells[analysis.sampling.weights > 0])
        limits.require_at_most(f"groups in column {heading!r}", len(names), limits.CATEGORIES)
        for warning in name_warnings(names, f"column {heading!r}"):
            warn(warning)
        groups |= {name: cells == name for name in sorted(names, key=_EMPTY.__eq__)}
    return groups
