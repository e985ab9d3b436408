"""The outline of the report on a `theory` study, and the words between its tables and figures."""

from collections import Counter
from functools import partial

from cllbench.report.blocks import Block, FigureBlock, Section, numbered
from cllbench.report.text import cut_note, size
from cllbench.study.results import Study
from theory.claims import TrainedNets
from theory.report import anatomy, estimators, gap, text_tables
from theory.report.findings import findings
from theory.report.frames import LARGE_N, TheoryResults, hardest_design, registered_columns
from theory.report.nets import trained_section
from theory.report.verdicts import slack, verdict_rows

_MOST_SETTINGS = 12
_READING = (
    "Theorem 3 is an identity between expectations, and it is true. Its rows ask whether an estimator is "
    "centred on the risk, and the group means of cl-released are not. The paper proves Theorem 5 for the "
    "minimiser of those means; its rows for cl try the same bound on the unbiased P + N."
)


def theory_sections(study: Study, trained: TrainedNets | None) -> list[Section]:
    measured, sections = TheoryResults(study), []
    if measured.settings:
        verdicts = verdict_rows(measured.checks)
        found = findings(measured.checks, verdicts)
        table, summary = text_tables.verdict_tables(verdicts, found)
        claims = Section("Verdicts", [_READING, table, text_tables.identity_table(measured, 0)], summary)
        sections += [_summary(measured, found), _errors(measured), claims, _anatomy(measured)]
        sections += estimators.price_sections(measured)
    if trained:
        sections.append(trained_section(trained))
    return sections + text_tables.absence_sections(study, "theory", "Theory points without a result")


def _summary(measured: TheoryResults, found: list[str]) -> Section:
    rows = gap.headline_rows(measured)
    cl, bound = rows[rows["method"] == "cl"], gap.headline_bound(rows)
    how = text_tables.offset_words(cl) if bound == "offset" else "estimated from fresh pairs of samples"
    caption = (
        f"The estimation error of cl over {cl['repeats'].iloc[0]:,} repeats, beside bounds on it at δ = "
        f"{cl['delta'].iloc[0]:g}: the paper's Theorem 5 as printed, and the tail form of the {bound} bound, "
        f"which is {how}."
    )
    if registered_columns(rows):
        caption += " Each plug-in's bound is dashed, and its own estimator's error is drawn too."
    figure = FigureBlock("bound_vs_gap", caption, partial(gap.at_real_sizes, measured))
    return Section("Summary", [*found, figure])


def _errors(measured: TheoryResults) -> Section:
    settings = sorted(
        list(dict.fromkeys([*measured.leading(), *range(len(measured.names))]))[:_MOST_SETTINGS]
    )
    suffixes = _suffixes(measured, settings)
    tables = [text_tables.error_tables(measured, s, f"errors{suffixes[s]}") for s in settings]
    figures = [
        FigureBlock(
            f"bound_vs_gap{suffixes[s] or '_long_range'}",
            _gap_caption(measured, s),
            partial(gap.bound_vs_gap, measured, s),
        )
        for s in settings
    ]
    blocks: list[str | Block] = [
        "A table is taken as the whole population, so every risk is an exact mean. The estimation error is "
        "the risk of the function that minimises an estimator on a sample, less the least risk in its "
        "class. cl minimises the unbiased risk P + N. cl-released minimises the group means, as the "
        "paper's Equation 18 and its code do.",
        figures[0],
    ]
    if (designs := measured.of(0).groupby(["K", "L"]).ngroups) > 1:
        which = "each pair" if designs <= gap.MOST_PANELS else f"{gap.MOST_PANELS} of {designs:,} pairs"
        caption = f"The same for {which} of K and L."
        blocks.append(FigureBlock("bound_vs_gap_grid", caption, partial(gap.bound_vs_gap_grid, measured, 0)))
    blocks += [*estimators.one_sample_blocks(measured), *(table for table, _ in tables)]
    blocks += [
        text_tables.exponent_table(measured, measured.leading()),
        *text_tables.cost_tables(measured),
        *figures[1:],
    ]
    if cut := cut_note(len(settings), len(measured.names), "settings", "theory.csv holds all"):
        blocks.append(cut.strip())
    return Section("Bounds against the estimation error", blocks, tables[0][1])


def _gap_caption(measured: TheoryResults, setting: int) -> str:
    first = measured.settings[setting]
    explained = (
        " Mean and sum are two readings of a vector class's complexity, over its outputs. Every bound is "
        "fed the proved upper bound on the complexity, but for the grey band, which is fed estimates and "
        "so is no bound. The offset and paired bounds are their tail forms. The shade lies above the error "
        f"of predicting 0. Slopes are fitted from n = {size(LARGE_N)} on where the grid allows."
    )
    return (
        f"{measured.names[setting]}. Marks are mean errors over {first['repeats']:,} repeats; one that the "
        "solver cannot tell from 0 is left out. Lines are at δ = "
        f"{first['delta']:g}.{explained if setting == 0 else ''}"
    )


def _anatomy(measured: TheoryResults) -> Section:
    leading = measured.leading()
    suffixes = {s: f"_{measured.settings[s]['class']}" if s > 0 else "" for s in leading}
    blocks: list[str | Block] = []
    for s in leading:
        blocks += anatomy.step_blocks(measured, s, f"proof_steps{suffixes[s]}")
    for s in leading:
        caption = (
            "How many times each bound exceeds the 95% quantile of the error that it bounds. That is the "
            "error of cl, unless another method is named. A dash has no figure."
        )
        blocks.append(FigureBlock(f"slack{suffixes[s]}", caption, partial(anatomy.slack, measured, s)))
    for s in leading:
        caption = "The six terms of Theorem 5 as printed, under the mean reading, and their total."
        blocks.append(
            FigureBlock(f"bound_terms{suffixes[s]}", caption, partial(anatomy.bound_terms, measured, s))
        )
    caption = (
        "The complexity of each class on all n rows, as a mean over outputs, with the fitted slope in "
        "brackets. Below, the estimate as a share of its proved bound, ± two standard errors."
    )
    blocks.append(FigureBlock("rademacher", caption, partial(anatomy.rademacher, measured)))
    for s in leading:
        caption = (
            "Lemma 4 for each group: the 95% quantile of the largest deviation, and the right-hand sides "
            "fed the upper bounds. Marks above a line contradict it. This is the class's setting of least "
            "slack."
        )
        draw = partial(anatomy.lemma4, measured, _tightest(measured, s))
        blocks.append(FigureBlock(f"lemma4{suffixes[s]}", caption, draw))
    return Section("What makes the bounds large", blocks)


def _tightest(measured: TheoryResults, setting: int) -> int:
    """Return the setting of the same class in which the printed Lemma 4 has least slack."""
    checks = measured.checks
    checks = checks[(checks["claim"] == "lemma4") & (checks["class"] == measured.settings[setting]["class"])]
    slacks = slack(hardest_design(checks)).dropna()
    return int(checks.at[slacks.idxmin(), "setting"]) if len(slacks) else setting


def _suffixes(measured: TheoryResults, settings: list[int]) -> dict[int, str]:
    """Return a file name's suffix for each setting: none for the first, then the class and φ, numbered."""
    suffixes, seen = {}, Counter[str]()
    for setting in settings[1:]:
        name = "_{class}_{phi}".format_map(measured.settings[setting])
        suffixes[setting] = numbered(name, seen[name])
        seen[name] += 1
    return {settings[0]: ""} | suffixes
