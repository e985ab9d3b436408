"""The outline of the report on a `run` study, and the words between its tables and figures."""

from collections.abc import Sequence

import pandas as pd

from cllbench.messages import counted
from cllbench.report.blocks import ABSENT, Block, Section, TableBlock, numbered
from cllbench.report.sections import trends
from cllbench.report.sections.absences import absence_tables, skipped_points
from cllbench.report.sections.comparison import Comparison, column_words, compare
from cllbench.report.sections.data_sets import data_set_blocks
from cllbench.report.sections.diagnostics import certificate_blocks, curve_figures, selection_bias_blocks
from cllbench.report.sections.heat_maps import heat_maps
from cllbench.report.sections.leaks import leak_blocks
from cllbench.report.sections.price import price_blocks
from cllbench.report.sections.randomised import randomised_response_blocks
from cllbench.report.sections.ranking import ranking_blocks
from cllbench.report.sections.respondents import respondent_blocks
from cllbench.report.sections.scores import accuracy_tables, detail_tables, point_table, terminal_table
from cllbench.report.sections.varied import varied_figures
from cllbench.report.text import cut_note
from cllbench.report.view import View
from cllbench.study.columns import IDEAL_DESIGN, RECIPE
from cllbench.study.results import Study

_MOST_HEADLINES = 4
_MOST_POINTS = 60
_MOST_SETTINGS = 40
_APPENDICES = ("Every grid point", "Settings")

_TERMS = (
    "There are K insensitive classes and a sensitive one. Each of the n training rows is shown L of the "
    "insensitive labels, and answers with its own or with none. A method selects its learning rate, "
    "parameters and epoch on further concealed rows. The exception is a method that sees true labels, such "
    "as supervised: it is a ceiling, not a rival."
)
_DATA_SETS = (
    "These tests ask whether a lead would hold on other data, so each data set counts once, by its mean over "
    "seeds. They need many data sets to show anything. For one data set, see the differences paired by seed."
)
_PRIVACY = (
    "Showing more labels brings more answers, and makes none give more away. P(sensitive | none) is what "
    "someone who sees only that answer should believe. It starts near the sensitive share of the rows, and "
    "is 1 at L = K if all answers are true. With a skew it takes the other classes as equally common."
)
_LEAKS = (
    "An observer knows each test row's features, and has learnt from true labels. The advantage is how much "
    "more often a response lets them guess whether the row is sensitive. The rise is the factor by which a "
    "response multiplies a sensitive row's odds. A row is exposed if its chance of being sensitive is over "
    "90%. These are estimates for that observer, who may not be the best one."
)
_RESPONDENTS = (
    "An evasive respondent says none although their label is shown. A careless one picks at random among the "
    "shown labels and none. Told, the methods, selection and the certificate are given those rates; not "
    "told, they take every answer as true. Rows and shown sets are the same at every rate."
)
_RANDOMISED = (
    "Randomised response shows all K labels, and has a coin force a share of the answers to be random. Both "
    "designs are placed by the most that one response can reveal: the largest P(sensitive | answer, "
    "shown set), given the data's class shares. Further left is more private."
)
_PRICE = (
    "Only L/K of the insensitive rows name their label, so a smaller L needs more rows for the same "
    "accuracy. Validation rows count, as they must be surveyed too; a share for --validation makes them "
    "grow with n. These estimates are read from noisy means, and have no intervals."
)
_CURVES = (
    "The one-vs-rest methods estimate the risk as P + N. The quantity that N estimates is never negative, "
    "so a curve of N below zero shows a model that is fitting the noise of concealment."
)
_ORACLE = (
    "No score in this report was chosen on test labels, except those marked oracle. They show how far a "
    "result is inflated when its epoch is picked by test accuracy."
)
_CERTIFICATE = (
    "The certificate is a 95% interval for a model's misclassification rate, computed from the test rows' "
    "concealed labels alone. The tables of each grid point give its limits, averaged over seeds. The error "
    "on the true test labels, with which it is compared here, is itself an estimate of that rate."
)


def run_sections(study: Study, results: pd.DataFrame, view: View | None = None) -> list[Section]:
    """Make the sections on `results`, which are rows of `results_frame(study)`. Empty ones are left out."""
    if results.empty:
        return [Section("Summary", [_counts(study)])]
    comparison = compare(results, view)
    absences = ("Failed, missing and skipped", "", absence_tables(comparison, study))
    outline: list[tuple[str, str, Sequence[Block]]] = [absences]
    if not comparison.scored().empty:
        outline = [
            ("Across data sets", _DATA_SETS, data_set_blocks(comparison)),
            (
                comparison.metric.heading.replace("\n", " "),
                "",
                [*trends.accuracy_vs_n(comparison), *accuracy_tables(comparison)],
            ),
            ("What was varied", "", varied_figures(comparison)),
            ("Which method wins", "", ranking_blocks(comparison)),
            ("Further scores, and the search", "", detail_tables(comparison)),
            ("Across K and L", "", [*heat_maps(comparison), *trends.accuracy_vs_L(comparison)]),
            ("Privacy", _PRIVACY, trends.accuracy_vs_privacy(comparison)),
            ("What an answer leaks", _LEAKS, leak_blocks(comparison)),
            ("Respondents who err", _RESPONDENTS, respondent_blocks(comparison)),
            ("Randomised response", _RANDOMISED, randomised_response_blocks(comparison)),
            ("The price of concealment", _PRICE, price_blocks(comparison)),
            ("Training curves", _CURVES, curve_figures(comparison, study)),
            ("Selection bias", _ORACLE, selection_bias_blocks(comparison)),
            ("The certificate", _CERTIFICATE, certificate_blocks(comparison)),
            ("Every grid point", *_every_point(comparison)),
            absences,
        ]
    outline.append(("Settings", "", [_settings(comparison)]))
    sections = [
        Section(title, [*filter(None, [words]), *blocks], _for_terminal(blocks), title in _APPENDICES)
        for title, words, blocks in outline
        if blocks
    ]
    return [_summary(study, comparison, len(results)), *sections]


def _for_terminal(blocks: Sequence[Block]) -> TableBlock | None:
    """Whoever asks for an audit gets its first table beside the scores."""
    return next((block for block in blocks if isinstance(block, TableBlock) and block.name == "leak"), None)


def _summary(study: Study, comparison: Comparison, chosen: int) -> Section:
    words = [_counts(study), _TERMS]
    if chosen < len(study.records):
        words.append(f"The chosen methods have {counted(chosen, 'cell')}, and only those are shown.")
    if repeats := chosen - len(comparison.cells):
        words.append(
            f"Left out of the means, as repeats of another's settings and seed: {counted(repeats, 'row')}."
        )
    points = comparison.references(_MOST_HEADLINES).index
    tables = [point_table(comparison, point, numbered("headline", i)) for i, point in enumerate(points)]
    if len(points) and len(comparison.points) > len(points):
        words.append(
            "Shown here is the most concealed grid point that has the most methods, at its largest n."
            f"{cut_note(len(points), len(comparison.settings), 'settings')}"
        )
    return Section("Summary", [*words, *tables], terminal_table(comparison))


def _counts(study: Study) -> str:
    done, failed, missing = study.counts()
    text = f"{counted(len(study.records), 'cell')}: {done:,} done, {failed:,} failed, {missing:,} missing."
    if skipped := len(skipped_points(study)):
        text += f" Skipped: {counted(skipped, 'grid point')} that cannot exist."
    return text


def _every_point(comparison: Comparison) -> tuple[str, list[TableBlock]]:
    scored = comparison.scored()
    points = comparison.foremost(scored, _MOST_POINTS) if len(scored) > 1 else scored[:0]
    words = "Paired differences, the sensitive class's recall and precision, the certificate and the oracle."
    tables = [
        point_table(comparison, point, f"point_{setting + 1}_K{K}_L{L}_n{n}", folded=True)
        for point, setting, K, L, n in points[["setting", "K", "L", "n"]].itertuples()
    ]
    return words + cut_note(len(points), len(scored), "grid points"), tables


def _settings(comparison: Comparison) -> TableBlock:
    settings = comparison.settings[:_MOST_SETTINGS]
    design = [axis for axis, ideal in IDEAL_DESIGN.items() if (settings[axis] != ideal).any()]
    columns = settings[["name", "sensitive", "prior", *design, "model", *RECIPE]].dropna(axis=1, how="all")
    cells = columns.map(lambda value: ABSENT if value is None else str(value)).rename(
        columns={"name": "setting"}
    )
    cells.columns = [column_words(name).replace(" ", "\n").capitalize() for name in cells]
    cells.insert(0, "No.", [str(number + 1) for number in settings.index])
    caption = "What each setting stands for. Results of different settings are never averaged together."
    return TableBlock(
        "settings", caption + cut_note(len(settings), len(comparison.settings), "settings"), cells
    )
