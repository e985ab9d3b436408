"""Means as a table's cells and as a figure's marks, with the sentences that go with them."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from cllbench.report.blocks import ABSENT
from cllbench.report.sections.comparison import Comparison, is_clear
from cllbench.report.style import series_style, wrapped
from cllbench.report.text import percent

# A narrower interval is rounded up, so that none reads as certainty.
_LEAST_HALF = 0.001
_BEHIND, _AHEAD = "•", "◦"
MOST_SERIES = 32  # room for every built-in method


def mean_text(means: Mapping[str, Any], score: str, seeds: int, sign: str = "") -> str:
    """Format a mean as `84.3 ± 4.1`, with `(3/5)` after it if it rests on fewer than `seeds`."""
    count, half = int(means[f"{score}_count"]), means[f"{score}_bar"]
    if count == 0:
        if score in ("accuracy", "score") and not means["accuracy_count"]:
            return "failed" if means["failed"] else "missing"
        return ABSENT
    interval = "" if math.isnan(half) else f" ± {percent(max(half, _LEAST_HALF))}"
    return percent(means[score], sign) + interval + (f" ({count}/{seeds})" if count < seeds else "")


def mean_texts(comparison: Comparison, points: pd.Index, score: str, sign: str = "") -> pd.DataFrame:
    """Tabulate `mean_text` with a row for each series, and a column for each of `points`."""
    means = comparison.means.loc[points]
    seeds = seed_count(means)
    texts = [mean_text(mean, score, seeds, sign) for mean in means.to_dict("records")]
    return pd.Series(texts, means.index).unstack("point", fill_value=ABSENT).sort_index()[points]


def score_texts(comparison: Comparison, points: pd.Index) -> tuple[pd.DataFrame, str]:
    """Tabulate the chosen score, marked where it clearly differs from the reference's. Explain any marks."""
    texts, means = mean_texts(comparison, points, "score"), comparison.means.loc[points]
    differences = means.loc[is_clear(means, "difference"), "difference"]
    if comparison.reference is None or differences.empty:
        return texts, ""
    for (point, series), difference in differences.items():
        texts.at[series, point] += f" {_BEHIND if comparison.metric.sign * difference < 0 else _AHEAD}"
    return texts, (
        f" {_BEHIND} marks a mean clearly behind that of {comparison.row_name(comparison.reference)}, and "
        f"{_AHEAD} one clearly ahead: their difference, paired by seed, is significant at the 5% level. "
        "The tests are not corrected for their number."
    )


def seed_count(means: pd.DataFrame) -> int:
    """Return the most seeds that were planned for any of these means."""
    return int(means["planned"].max())


def seeds_note(means: pd.DataFrame, *scores: str) -> str:
    """Explain a table's `mean_text` cells, where it shows the chosen score and `scores`."""
    seeds = seed_count(means)
    if seeds == 1:
        return "One seed, so there are no intervals."
    shown = ["score", *scores]
    counts = means[[f"{score}_count" for score in shown]].to_numpy()
    no_interval = means[[f"{score}_bar" for score in shown]].isna().to_numpy()
    # A difference of 0 may be a method's from itself, which is never shown.
    agree = (counts > 1) & no_interval & (means[shown] != 0).to_numpy()
    shows_sd = means["shows_sd"].any()
    note = f"Mean ± {'the standard deviation' if shows_sd else 'half the 95% t interval'}, over {seeds} seeds"
    note += "; none where they all agree." if agree.any() else "."
    if ((counts > 0) & (counts < seeds)).any():
        note += f" (k/{seeds}) marks a mean over only k of them."
    if seeds == 2 and not shows_sd:
        note += " Two seeds give very wide intervals; report --sd shows standard deviations."
    return note


def figure_seeds_note(means: pd.DataFrame) -> str:
    counts = means.loc[means["accuracy_count"] > 0, "accuracy_count"]
    least, most = int(counts.min()), int(counts.max())
    if most == 1:
        return "Each value is from one seed."
    return f"Means over {most} seeds." if least == most else f"Means over {least} to {most} seeds."


def pages(points: pd.DataFrame, most: int, axes: list[str]) -> list[pd.DataFrame]:
    """Split `points` into runs of at most `most`, broken where the earliest of `axes` changes."""
    if len(points) <= most or not axes:
        return [points.iloc[start : start + most] for start in range(0, len(points), most)]
    runs: list[pd.DataFrame] = []
    for _, group in points.groupby(axes[0]):
        if runs and len(runs[-1]) + len(group) <= most:
            runs[-1] = pd.concat([runs[-1], group])
        else:
            runs += pages(group, most, axes[1:])
    return runs


def style_of(comparison: Comparison, series: int) -> dict[str, Any]:
    """Return a series' keywords for `Axes.plot`, the label among them."""
    row, variant, is_renamed = comparison.series.loc[series, ["row", "variant", "is_renamed"]]
    style = series_style(row, variant, series) | {"label": wrapped(comparison.row_name(series), 48)}
    if series == comparison.reference:
        style |= {"linewidth": 2.2, "markersize": 6, "zorder": 3}
        # A name that was chosen for a paper stays as it is.
        if not is_renamed:
            style["label"] += " (reference)"
    return style


def drawn_means(comparison: Comparison, points: pd.Index) -> pd.DataFrame:
    """Return the means that exist at `points`, for as many series as a figure can tell apart."""
    means = comparison.means.loc[points].dropna(subset="accuracy").reset_index()
    return means[means["series"].isin(np.unique(means["series"])[:MOST_SERIES])]


def series_note(comparison: Comparison) -> str:
    return f" At most {MOST_SERIES} methods are drawn." if len(comparison.series) > MOST_SERIES else ""
