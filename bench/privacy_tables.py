"""The manual's tables on what each mechanism leaks, and on real people's mistakes, as Markdown."""

import numpy as np
import pandas as pd

from bench.stored import interval, is_clear, scores, stored
from bench.timing import table

AUDITED = {"nhanes": "NHANES", "gaussian": "gaussian", "digits": "digits"}
ALONE, SHOWN, RANDOMISED = MECHANISMS = "answers alone", "shown sets", "randomised response"
_MEASURES = ("advantage", "odds", "exposed")
_SCORES = ("accuracy", "sensitive_auc")


def _audited(data: str, method: str) -> pd.DataFrame:
    cells = stored("leaks").query("data == @data and method == @method")
    mechanism = np.select([cells["epsilon"].notna(), cells["recorded"] == "no"], [RANDOMISED, ALONE], SHOWN)
    return cells.assign(mechanism=mechanism, design=cells["epsilon"].fillna(cells["L"]))


def leak(data: str, mechanism: str, measure: str) -> pd.Series:
    """The mean leak of a mechanism, by L or ε."""
    cells = _audited(data, "likelihood").query("mechanism == @mechanism")
    return cells.groupby("design")[f"leak_{measure}"].mean()


def _at_leak(data: str, method: str, score: str, mechanism: str, measure: str, level: float) -> pd.Series:
    """Each seed's score at that leak, interpolated between designs. Past the last, it is that one's."""
    cells = _audited(data, method).query("mechanism == @mechanism")
    by_seed = 100 * cells.pivot(index="seed", columns="design", values=score)
    scale = np.log if measure == "odds" else np.asarray
    leaks = scale(leak(data, mechanism, measure))
    return by_seed.apply(lambda row: np.interp(scale(level), leaks, row), axis=1)


def at_equal_leak(method: str) -> str:
    """Each mechanism's scores at the leak of shown sets with L = 1. Bold is clearly ahead of both others."""
    rows = []
    for data, name in AUDITED.items():
        for measure in _MEASURES:
            level, cells = leak(data, SHOWN, measure)[1], []
            for score in _SCORES:
                found = [_at_leak(data, method, score, mechanism, measure, level) for mechanism in MECHANISMS]
                for ours in found:
                    wins = all(is_clear(ours - other) for other in found if other is not ours)
                    cells.append(f"**{ours.mean():.1f}**" if wins else f"{ours.mean():.1f}")
            rows.append([name, measure, *cells])
    headings = [f"{score}: {ALONE}" if i == 0 else words for score in ("Accuracy", "AUC") for i, words in enumerate(MECHANISMS)]
    return table(["Data", "Equal in", *headings], rows)


def randomised_duels(method: str) -> str:
    """At how many designs randomised response, at the same leak, is clearly ahead and clearly behind."""
    rows = []
    for mechanism in (ALONE, SHOWN):
        for measure in _MEASURES:
            leads = {
                score: [
                    _at_leak(data, method, score, RANDOMISED, measure, level)
                    - _at_leak(data, method, score, mechanism, measure, level)
                    for data in AUDITED
                    for level in leak(data, mechanism, measure)
                ]
                for score in _SCORES
            }
            counts = [sum(is_clear(sign * lead) for lead in leads[s]) for s in _SCORES for sign in (1, -1)]
            rows.append([mechanism, measure, *counts])
    designs = f"Against {len(leads['accuracy'])} designs of"
    return table([designs, "Equal in", "Accuracy: ahead", "behind", "AUC: ahead", "behind"], rows)
