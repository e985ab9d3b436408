"""The manual's figures on what each mechanism leaks, and on real people's mistakes."""

from functools import cache

import numpy as np
import pandas as pd

from bench.stored import interval, is_clear, stored
from bench.timing import table

AUDITED = {"nhanes": "NHANES", "gaussian": "`gaussian`", "digits": "digits"}
ALONE, SHOWN, RANDOMISED = MECHANISMS = "answers alone", "shown sets", "randomised response"
_MEASURES = ("advantage", "odds", "exposed")
_SCORES = ("accuracy", "sensitive_auc")


@cache
def _audited(data: str, method: str) -> pd.DataFrame:
    columns = ["epsilon", "recorded", "L", "seed", *_SCORES, *(f"leak_{measure}" for measure in _MEASURES)]
    cells = stored("leaks").query("data == @data and method == @method")[columns]
    mechanism = np.select([cells["epsilon"].notna(), cells["recorded"] == "no"], [RANDOMISED, ALONE], SHOWN)
    return cells.assign(mechanism=mechanism, design=cells["epsilon"].fillna(cells["L"]))


@cache
def leak(data: str, mechanism: str, measure: str) -> pd.Series:
    """The mean leak of a mechanism, by L or ε."""
    cells = _audited(data, "likelihood").query("mechanism == @mechanism")
    return cells.groupby("design")[f"leak_{measure}"].mean()


@cache
def _at_leak(data: str, method: str, score: str, mechanism: str, measure: str, level: float) -> pd.Series:
    """Each seed's score at that leak, interpolated between designs. Past the last, it is that one's."""
    cells = _audited(data, method).query("mechanism == @mechanism")
    by_seed = 100 * cells.pivot(index="seed", columns="design", values=score)
    scale = np.log if measure == "odds" else np.asarray
    leaks = scale(leak(data, mechanism, measure))
    return by_seed.apply(lambda row: np.interp(scale(level), leaks, row), axis=1)


def at_equal_leak(method: str) -> str:
    """Each mechanism's accuracy at the leak of shown sets with L = 1. Bold is clearly the best."""
    rows = []
    for data, name in AUDITED.items():
        for measure in _MEASURES:
            level, cells = leak(data, SHOWN, measure)[1], []
            found = [
                _at_leak(data, method, "accuracy", mechanism, measure, level) for mechanism in MECHANISMS
            ]
            for ours in found:
                wins = all(is_clear(ours - other) for other in found if other is not ours)
                cells.append(f"**{ours.mean():.1f}**" if wins else f"{ours.mean():.1f}")
            rows.append([name, measure, *cells])
    return table(["Data", "Equal in", *map(str.capitalize, MECHANISMS)], rows)


def alone_less_shown(data: str, method: str) -> str:
    """The accuracy of answers alone less that of shown sets at L = 1, at the advantage of the latter."""
    level = leak(data, SHOWN, "advantage")[1]
    alone, shown = (_at_leak(data, method, "accuracy", kind, "advantage", level) for kind in (ALONE, SHOWN))
    return interval(alone - shown)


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
    return table([designs, "Equal in", "Ahead in accuracy", "Behind", "Ahead in AUC", "Behind"], rows)


def _with_and_without_mistakes(score: str, sensitive: str, recorded: str, method: str) -> list[pd.Series]:
    cells = stored("cifar-10h").query(
        "sensitive == @sensitive and recorded == @recorded and method == @method"
    )
    is_human = cells["respondent_label"].notna()
    return [100 * cells[rows].set_index("seed")[score] for rows in (is_human, ~is_human)]


def mistakes(score: str) -> list[pd.Series]:
    """What people's errors change in a score at each seed, for each sensitive class, mechanism and method."""
    cells = stored("cifar-10h").query("method != 'supervised'")
    cases = cells[["sensitive", "recorded", "method"]].drop_duplicates().to_numpy()
    return [human - true for human, true in (_with_and_without_mistakes(score, *case) for case in cases)]
