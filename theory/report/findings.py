"""The verdicts in a few sentences: what fails, what holds, what is left open, and what is tightest."""

import pandas as pd

from cllbench.report.text import joined, number
from theory.claims import CLAIMS, ESTIMATE, EXACT, FAILS, HOLDS, UNDECIDED, VACUOUS
from theory.report.verdicts import ANY_CLASS, point_verdicts, slack

# These bound the error's 95% quantile, as a plug-in's bound does.
_TAIL_BOUNDS = ("theorem5", "theorem5_sum", "theorem5_repaired", "fast_rate", "offset_tail", "paired_tail")
_ENOUGH_REPEATS = 20
# Claims whose forms all have one verdict go by one name.
_FAMILIES = {
    "lemma4": "Lemma 4",
    "theorem5": "Theorem 5",
    "offset": "Offset bound",
    "paired": "Paired bound",
    "cost": "Cost bound",
}


def findings(checks: pd.DataFrame, verdicts: pd.DataFrame) -> list[str]:
    """`verdicts` has a row for each claim, class and estimator."""
    is_built_in = verdicts["claim"].isin(CLAIMS)
    on_plug_ins = [*_on_plug_ins(verdicts[~is_built_in]), *_on_estimates(checks)]
    verdicts = verdicts[is_built_in & (verdicts["claimed"] == "yes")]
    failed, others = (verdicts[(verdicts["verdict"] == FAILS) == keep] for keep in (True, False))
    held = others[others["verdict"] == HOLDS]
    decided = verdicts.loc[verdicts["verdict"].isin([FAILS, HOLDS]), "claim"]
    vacuous = others[(others["verdict"] == VACUOUS) & ~others["claim"].isin(decided)]
    none_fails = "No built-in claim fails." if on_plug_ins else "No claim fails."
    sentences = [f"Fails: {_failures(failed)}." if len(failed) else none_fails]
    if len(held):
        sentences.append(f"Holds{' otherwise' if len(failed) else ''}: {_claims(held, verdicts)}.")
    if len(vacuous):
        sentences.append(f"Never exceeded, but vacuous at every n: {_claims(vacuous, verdicts)}.")
    if len(left_open := others[others["verdict"] == UNDECIDED]):
        share = f"{len(left_open)} of the {len(verdicts)} verdicts"
        sentences.append(f"Estimates or too few repeats leave {share} undecided.")
    return [*on_plug_ins, *sentences, *_on_few_repeats(checks), *_tightest(checks)]


def _on_plug_ins(verdicts: pd.DataFrame) -> list[str]:
    sentences = []
    for (claim, method), rows in verdicts.groupby(["claim", "method"], sort=False):
        found = [
            f"{verdict} on {joined(list(same['class'].unique()))}"
            for verdict, same in rows.groupby("verdict", sort=False)
        ]
        sentences.append(f"Your bound {claim}, for {method}: {'; '.join(found)}.")
    return sentences


def _on_few_repeats(checks: pd.DataFrame) -> list[str]:
    if (repeats := checks["repeats"].max()) >= _ENOUGH_REPEATS:
        return []
    return [f"With --repeats {repeats}, a false bound can easily pass. Give {_ENOUGH_REPEATS} or more."]


def _name(claim: str) -> str:
    name, _, form = CLAIMS.get(claim, "").partition(", ")
    return f"{name} ({form})" if form else name or claim


def _claims(rows: pd.DataFrame, verdicts: pd.DataFrame) -> str:
    names = []
    for claim in rows["claim"].unique():
        family = claim.partition("_")[0]
        forms = {name for name in verdicts["claim"] if name.partition("_")[0] == family}
        is_whole = family in _FAMILIES and forms <= set(rows["claim"])
        names.append(_FAMILIES[family] if is_whole else _name(claim))
    return ", ".join(dict.fromkeys(names))


def _failures(failed: pd.DataFrame) -> str:
    parts = []
    for (claim, method), rows in failed.groupby(["claim", "method"], sort=False):
        classes = joined([name for name in rows["class"].unique() if name != ANY_CLASS])
        parts.append(
            _name(str(claim)) + (f" for {method}" if method else "") + (f" on {classes}" if classes else "")
        )
    return "; ".join(parts)


def _on_estimates(checks: pd.DataFrame) -> list[str]:
    """Say how each plug-in's bound fares where estimated errors can give it no verdict."""
    sentences = []
    estimated = checks[~checks["claim"].isin(CLAIMS) & (checks["kind"] == ESTIMATE)]
    for (claim, method), rows in estimated.groupby(["claim", "method"], sort=False):
        beyond = int((rows["exceeded"] > rows["delta"] * rows["trials"]).sum())
        sentences.append(
            f"The estimated error of {method} exceeds {claim} in {rows['exceeded'].sum():,} of "
            f"{rows['trials'].sum():,} repeats, and more often than δ at {beyond:,} of {len(rows):,} points."
        )
    return sentences


def _tightest(checks: pd.DataFrame) -> list[str]:
    is_tail = checks["claim"].isin(_TAIL_BOUNDS) | ~checks["claim"].isin(CLAIMS)
    judged = checks.assign(slack=slack(checks), verdict=point_verdicts(checks))
    refuted = judged.loc[(judged["verdict"] == FAILS) & (judged["method"] == "cl"), "claim"]
    sound = judged["verdict"].isin([HOLDS, VACUOUS]) & ~judged["claim"].isin(refuted)
    is_exact_for_cl = (judged["method"] == "cl") & (judged["kind"] == EXACT)
    rows = judged[is_tail & sound & is_exact_for_cl].dropna(subset="slack")
    if rows.empty:
        return []
    best = rows.loc[rows.groupby(["setting", "K", "L", "n"])["slack"].idxmin()]
    claim = best["claim"].mode()[0]
    slacks = best.loc[best["claim"] == claim, "slack"]
    span = " to ".join(dict.fromkeys(number(float(f"{s:.2g}")) for s in (slacks.min(), slacks.max())))
    return [
        f"Tightest on the error of cl, at {len(slacks):,} of {len(best):,} points: {_name(claim)}. "
        f"There it is {span} times the error's 95% quantile."
    ]
