"""The tables of the page and the terminal."""

from collections import Counter

import pandas as pd

from cllbench.report.blocks import ABSENT, Section, TableBlock
from cllbench.report.text import absence_reason, number, signed, size
from cllbench.study.results import Study
from cllbench.study.store import MISSING
from theory.claims import CLAIMS, ESTIMATE, FAILS, LEVEL
from theory.report.frames import (
    LARGE_N,
    TheoryResults,
    error_is_estimate,
    exponents,
    offset_is_lower_estimate,
    registered_bounds,
    resolved,
    resolved_tail,
)

MOST_ROWS = 80
_MOST_IN_TERMINAL = 32
_NOT_IN_TERMINAL = [
    *("95% quantile\nfor cl", "Predicted", "Offset,\nmean", "Paired,\nmean", "Fast-rate\nbound"),
    *("Printed,\nsum", "Rows needed,\n× supervised"),
]


def verdict_tables(verdicts: pd.DataFrame, findings: list[str]) -> tuple[TableBlock, TableBlock]:
    """Return the table of verdicts for the page, and a short one for the terminal under the findings."""
    split = verdicts.duplicated(["claim", "class", "method"], keep=False)
    cells = pd.DataFrame(
        {
            "Claim": verdicts["claim"].map(lambda claim: CLAIMS.get(claim, claim)),
            "Class": verdicts["class"].where(~split, verdicts["class"] + ", " + verdicts["kind"]),
            "Estimator": verdicts["method"].replace("", ABSENT),
            "Verdict": verdicts["verdict"] + verdicts["claimed"].map({"yes": "", "no": " (not claimed)"}),
            "Least\nslack": verdicts["slack_least"].map(number),
            "Slope,\nmeasured": verdicts["slope_measured"].map(signed),
            "Slope,\nbound": verdicts["slope_bound"].map(signed),
            "Checks\nfailed": [
                f"{a} of {b}" for a, b in zip(verdicts["failed"], verdicts["checks"], strict=True)
            ],
            "Not vacuous\nfrom n": [
                ABSENT if pd.isna(n) else size(n) for n in verdicts["informative_from_n"]
            ],
            "Measured\nas": verdicts["kind"],
        }
    )
    slack = "Slack is the bound over the 95% quantile of what it bounds."
    caption = (
        "A claim fails if at some grid point it is exceeded more often than δ allows, by a binomial test "
        f"at level {LEVEL:g} for the whole row. A bound on the error is vacuous if at every point it is "
        "above the error of predicting 0, and Lemma 4 if it is above every possible value. A claim is "
        f"undecided if estimates or too few repeats leave it open. {slack} A bound's mean form is "
        "set against the mean, by a t-test. Slopes are in log n, fitted from "
        f"n = {size(LARGE_N)} on where the grid allows, and are medians over the other axes."
    )
    claimed = (verdicts["claimed"] == "yes").to_numpy()
    bold = frozenset((int(row), 3) for row in verdicts.index[(verdicts["verdict"] == FAILS) & claimed])
    short = TableBlock(
        "verdicts", f"Verdicts. {slack}", cells[claimed].iloc[:, :5], keys=3, lead=tuple(findings)
    )
    return TableBlock("verdicts", caption, cells, keys=3, bold=bold), short


def error_tables(measured: TheoryResults, setting: int, name: str) -> tuple[TableBlock, TableBlock]:
    """Return a setting's table of errors and bounds for the page, and a short one for the terminal."""
    cl = measured.of(setting).tail(MOST_ROWS)
    errors = measured.all_methods(setting).pivot(index=["K", "L", "n"], columns="method", values="error_mean")
    methods = [method for method in dict.fromkeys([*measured.listed, "cl"]) if method in errors]
    columns = {
        **{f"Error of\n{method}": errors[method].tail(MOST_ROWS) for method in methods},
        "95% quantile\nfor cl": cl["error_q95"],
        "From one\nsample": cl["refit_estimate"],
        "Predicted": cl["predicted"],
        "Offset,\nmean": cl["offset_mean"],
        "Offset,\ntail": cl["offset_tail"],
        "Paired,\nmean": cl["paired_mean"],
        "Paired,\ntail": cl["paired_tail"],
        "Fast-rate\nbound": cl["fast_rate"],
        "Thm 5\nrepaired": cl["theorem5_repaired"],
        "Thm 5\nprinted": cl["theorem5"],
        "Printed,\nsum": cl["theorem5_sum"],
        "Rows needed,\n× supervised": cl["rows_factor"],
    }
    figures = {
        label: values.map(number).to_numpy() for label, values in columns.items() if values.notna().any()
    }
    cells = point_keys(cl).assign(**figures)
    kind = "Estimates of the mean" if error_is_estimate(cl) else "The mean"
    heading = f"{measured.names[setting]}. {kind} estimation error over {cl['repeats'].iloc[0]:,} repeats."
    heading += "".join(f" {sentence}" for sentence in _caveats(measured.all_methods(setting), methods))
    caption = (
        f"{heading} Bounds are on cl, are at δ = {cl['delta'].iloc[0]:g}, and are fed the proved upper "
        f"bounds on the complexity. The offset bound is {offset_words(cl)}. From one sample and Predicted "
        "are estimates of the mean error. theory.csv holds every point, and its note says why a figure is "
        "missing."
    )
    looser = ["Offset,\ntail"] if "Paired,\ntail" in cells else []
    short = cells.drop(columns=[*_NOT_IN_TERMINAL, *looser], errors="ignore").tail(_MOST_IN_TERMINAL)
    folded = measured.names[setting] if setting else ""
    return TableBlock(name, caption, cells, keys=3, folded=folded), TableBlock(name, heading, short, keys=3)


def _caveats(rows: pd.DataFrame, methods: list[str]) -> list[str]:
    rows = rows[rows["method"].isin(methods)]
    own_risks = rows.loc[rows["true_label_error_mean"].notna(), "method"].unique()
    estimated = rows.loc[rows["error_kind"] == ESTIMATE, "method"].unique()
    sentences = [f"In its own risk: {', '.join(own_risks)}."] if len(own_risks) else []
    if len(estimated) and "cl" not in estimated:
        sentences.append(f"Estimated: {', '.join(estimated)}. The note in theory.csv says why.")
    return sentences


def cost_tables(measured: TheoryResults) -> list[TableBlock]:
    """Return a table of the cost of concealment for the first setting that has one."""
    rows = measured.rows.dropna(subset="cost_bound")
    if rows.empty:
        return []
    setting = rows["setting"].iloc[0]
    rows = rows[rows["setting"] == setting].tail(MOST_ROWS)
    columns = {
        "Mean\ncost": rows["cost_mean"],
        "Bound on\nthe mean": rows["cost_mean_bound"],
        "95%\nquantile": rows["cost_q95"],
        "Bound on\nthe tail": rows["cost_bound"],
        "Slack": rows["cost_bound"] / resolved(rows, "cost_q95"),
    }
    cells = point_keys(rows).assign(
        **{name: values.map(number).to_numpy() for name, values in columns.items()}
    )
    caption = (
        f"{measured.names[setting]}. The cost of concealment is the true-label risk of cl's fit on a "
        "sample's rows, less the least risk there. Its bounds read only those rows' features, the design "
        "and B."
    )
    return [TableBlock("cost", caption, cells, keys=3)]


def offset_words(rows: pd.DataFrame) -> str:
    how = "estimated from fresh samples and signs"
    return f"a lower estimate: it is {how}, by ascent" if offset_is_lower_estimate(rows) else how


def exponent_table(measured: TheoryResults, settings: list[int]) -> TableBlock:
    rows = []
    for setting in settings:
        cl = measured.of(setting)
        curves = _error_curve(cl) | _error_curve(measured.of(setting, "cl-released"))
        lower = " (lower estimate)" if offset_is_lower_estimate(cl) else ""
        curves[CLAIMS["offset_tail"] + lower] = cl, resolved_tail(cl, "offset")
        curves[CLAIMS["paired_tail"]] = cl, resolved_tail(cl, "paired")
        curves |= {CLAIMS[claim]: (cl, cl[claim]) for claim in ("theorem5", "theorem5_repaired", "fast_rate")}
        for name, column, bounded in registered_bounds(measured.all_methods(setting)):
            curves |= _error_curve(bounded) | {name: (bounded, bounded[column])}
        rows += [
            {"Setting": measured.names[setting], "Quantity": quantity}
            | {axis: signed(power) for axis, power in exponents(points, values).items()}
            for quantity, (points, values) in curves.items()
            if values.notna().any()
        ]
    caption = (
        f"Do the bounds move as the error does? Each is fitted as a product of powers of n, K and L, from "
        f"n = {size(LARGE_N)} on where the grid allows. A change of K also changes the population."
    )
    return TableBlock("exponents", caption, pd.DataFrame(rows), keys=2)


def _error_curve(rows: pd.DataFrame) -> dict[str, tuple[pd.DataFrame, pd.Series]]:
    estimate = " (estimate)" if error_is_estimate(rows) else ""
    return {f"Error of {rows['method'].iloc[0]}{estimate}": (rows, resolved(rows, "error_mean"))}


def identity_table(measured: TheoryResults, setting: int) -> TableBlock:
    cl, released = (measured.of(setting, method).tail(MOST_ROWS) for method in ("cl", "cl-released"))

    def intervals(rows: pd.DataFrame, name: str) -> list[str]:
        pairs = zip(rows[f"{name}_estimate"], rows[f"{name}_half_width"], strict=True)
        return [f"{value:.5f} ± {'∞' if pd.isna(half) else number(half)}" for value, half in pairs]

    columns = {
        "P(y = cl)": [f"{value:.5f}" for value in cl["sensitive_share"]],
        "By Lemma 2": intervals(cl, "sensitive_share"),
        "R(f)": [f"{value:.5f}" for value in cl["best_risk"]],
        "P + N": intervals(cl, "risk"),
        "Group means": intervals(released, "risk"),
    }
    caption = (
        "Lemma 2 and Theorem 3 on the first sample of each point, for the best f of "
        f"{measured.names[setting]}. Each interval holds the estimator's own expectation with probability "
        f"{1 - cl['delta'].iloc[0]:g} or more."
    )
    folded = "Lemma 2 and Theorem 3 on one sample of each point"
    return TableBlock("identities", caption, point_keys(cl).assign(**columns), keys=3, folded=folded)


def absence_sections(study: Study, command: str, title: str) -> list[Section]:
    """Count the grid points without a result, by reason. There is no section if every point has one."""
    counts = Counter(
        ("missing" if status == MISSING else "failed", status.removeprefix("failed: "))
        for status in (record["status"] for record in study.records)
        if status != "ok"
    )
    counts.update(("skipped", point["reason"]) for plan in study.plans for point in plan.skipped)
    if not counts:
        return []
    rows = [(state, f"{count:,}", absence_reason(why)) for (state, why), count in counts.items()]
    cells = pd.DataFrame(rows[:MOST_ROWS], columns=["State", "Points", "Reason"])
    caption = (
        "Grid points without a result. The same command tries the failed and missing ones again, and "
        f"{command}.csv names them. Skipped points cannot exist."
    )
    return [Section(title, [TableBlock(f"{command}_absent", caption, cells)])]


def point_keys(rows: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame({"K": rows["K"].tolist(), "L": rows["L"].tolist(), "n": rows["n"].map(size).tolist()})
