"""The report's flags, and its tests across data sets."""

from itertools import product

import numpy as np
import pytest
from scipy import stats

from cllbench.cli import main
from cllbench.methods.registry import METHODS
from cllbench.report.blocks import FigureBlock, TableBlock
from cllbench.report.sections import rank_tests
from cllbench.report.sections.outline import run_sections
from cllbench.report.view import View, results_frame
from cllbench.study.results import load_study
from tests.report.made_up import grid, store_cells

SKILL = {"cl": 0.6, "forward": 0.7, "likelihood": 0.8, "supervised": 0.9}


def figures(*folders):
    study = load_study(folders, "run")
    sections = run_sections(study, results_frame(study))
    return {b.name: b for section in sections for b in section.blocks if isinstance(b, FigureBlock)}


def tables(folder, methods=None, metric="accuracy", reference=None, names=(), every_run=False):
    study, view = (
        load_study([folder], "run", every_run),
        View.of_flags(methods, metric, reference, names, every_run),
    )
    sections = run_sections(study, view.select(results_frame(study)), view)
    return {b.name: b for section in sections for b in section.blocks if isinstance(b, TableBlock)}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    cells = grid(data=list("abcdefg"), method=list(SKILL), n=[100, 500], seed=range(2))
    for cell in cells:
        skill = SKILL[cell["method"]] + cell["seed"] / 100 - 0.3 * (cell["n"] == 100)
        cell |= {"accuracy": skill, "calibration_error": skill / 10}
    return store_cells(tmp_path_factory.mktemp("study"), cells)


def test_friedman_s_test_is_scipy_s_and_the_critical_difference_is_demsar_s():
    scores = np.random.default_rng(0).integers(4, size=(9, 5)).astype(float)
    assert rank_tests.friedman(rank_tests.ranks_of(scores)) == pytest.approx(
        stats.friedmanchisquare(*scores.T)[:2]
    )
    # Four classifiers on 14 data sets, with q = 2.569.
    assert rank_tests.critical_difference(14, 4) == pytest.approx(1.25, abs=0.005)


def test_the_signed_rank_test_equals_trying_every_sign():
    differences = np.array([3, -1, 1, 2, 0, 5, 2, 4.0])
    ranks = stats.rankdata(np.abs(kept := differences[differences != 0]))
    sums = np.abs(np.array(list(product((-1, 1), repeat=7))) @ ranks)
    assert rank_tests.signed_rank_p(differences) == pytest.approx((sums >= abs(np.sign(kept) @ ranks)).mean())
    assert rank_tests.signed_rank_p(np.zeros(3)) == 1


def test_holm_s_correction_and_the_diagram_s_bars():
    assert list(rank_tests.holm([0.04, 0.01, 0.03, 0.6])) == pytest.approx([0.09, 0.04, 0.09, 0.6])
    assert rank_tests.alike_runs(np.array([1, 1.5, 2.1, 2.4, 5]), 1.0) == [(0, 1), (1, 3)]


def test_data_sets_get_one_table_ranks_and_corrected_tests(study):
    found = tables(study)
    across, pairs = found["data_sets"], found["pairwise_tests"].cells
    assert across.cells.shape == (4, 9) and list(across.cells.iloc[:, -1]) == ["3.00", "2.00", "1.00", "–"]
    assert across.cells.iloc[2, 1].startswith("80.5") and "χ²(2) = 14.00" in across.caption
    assert "Selection used 288 validation rows" in across.caption
    assert list(pairs.iloc[0]) == ["likelihood", "forward", "+10.0", "7–0–0", "0.016", "0.047", "yes"]


def test_commands_with_settings_of_their_own_merge_into_one_diagram(tmp_path):
    commands = [
        {"data": ["a", "b"]},
        {"data": "c", "epochs": 5},
        {"data": "d", "L": [2, 4], "encoder": "tfidf"},
    ]
    found = figures(
        *(store_cells(tmp_path / str(i), grid(**own, method=list(METHODS))) for i, own in enumerate(commands))
    )
    assert "over 4 data sets, each at its own L" in found["critical_difference"].caption
    assert "over 3 data sets at L = 1" in found["critical_difference_2"].caption
    names = [text.get_text().partition(" (")[0] for text in found["critical_difference"].draw().axes[0].texts]
    assert sorted(name for name in names if name in METHODS) == sorted(METHODS.keys() - {"supervised"})
    assert len(found["winners"].draw().axes[0].get_yticks()) == len(METHODS)


def test_a_table_across_L_takes_each_data_set_s_least(tmp_path):
    cells = grid(data="a", L=[1, 2], method=list(SKILL)) + grid(data="b", L=[4, 3], method=list(SKILL))
    headings = tables(store_cells(tmp_path, cells))["data_sets"].headings()
    assert headings[1:3] == [["a", "K = 9, L = 1, n = 500"], ["b", "K = 9, L = 3, n = 500"]]


def test_the_diagram_names_a_method_that_it_cannot_rank(tmp_path):
    cells = grid(data=["a", "b"], L=[1, 2], method=["cl", "forward"]) + grid(data="a", method="naive")
    found = figures(store_cells(tmp_path, cells))
    assert found["critical_difference"].caption.endswith("on some data set: naive.")
    assert "at L = 2" in found["critical_difference_2"].caption and "critical_difference_3" not in found


def test_methods_names_a_reference_and_a_metric_where_less_is_better(study):
    found = tables(study, "Likelihood,cl", "calibration-error", "forward", ["cl=Li & al.", "A=Set A"])
    assert list(found["data_sets"].cells["Method"]) == ["forward", "likelihood", "Li & al."]
    assert list(found["data_sets"].cells.iloc[:, -1]) == ["2.00", "3.00", "1.00"]
    assert list(found["headline"].cells["Difference\nfrom forward"]) == ["reference", "+1.0", "-1.0"]
    assert list(found["pairwise_tests"].cells["Won–tied–lost"]) == ["7–0–0", "0–0–7"]
    assert list(found["data_sets_differences"].cells.iloc[:, 1]) == ["+1.0", "-1.0"]
    assert "on Set A" in found["calibration_error"].caption and set(found["winners"].cells["Best"]) == {
        "Li & al."
    }


@pytest.mark.parametrize(
    ("metric", "lower", "higher"), [("accuracy", "•", "◦"), ("calibration_error", "◦", "•")]
)
def test_a_mean_is_marked_where_a_paired_t_test_sets_it_apart_from_the_reference(
    tmp_path, metric, lower, higher
):
    noise = np.random.default_rng(0).normal(size=(4, 2, 5)) / 100
    shifts, methods = [0, -0.05, 0.004, 0.05], ["cl", "forward", "naive", "likelihood"]
    scores = 0.5 + np.arange(5) / 20 + noise + np.reshape(shifts, (4, 1, 1))
    cells = grid(method=methods, data=["a", "b"], seed=range(5))
    folder = store_cells(
        tmp_path, [cell | {metric: score} for cell, score in zip(cells, scores.flat, strict=True)]
    )
    test = stats.ttest_rel(scores[1:], scores[:1].repeat(3, 0), axis=2)
    expected = np.where(test.pvalue < 0.05, np.where(test.statistic < 0, lower, higher), "")
    assert set(expected.flat) == {"•", "◦", ""}

    def marks(cells):
        return cells.map(lambda text: text.strip("0123456789.± ")).to_numpy().tolist()

    found = tables(folder, metric=metric, reference="cl")
    assert marks(found["data_sets"].cells.iloc[:, 1:3]) == [["", ""], *expected.tolist()]
    assert marks(found[metric].cells.iloc[1:, 1:]) == expected[:, :1].tolist()
    assert "• marks a mean clearly behind that of cl" in found[metric].caption
    assert marks(tables(folder, metric=metric)[metric].cells.iloc[:, 1:]) == [[""]] * 4


def test_a_model_can_be_renamed(study):
    assert "on a, Our net, K = 9" in tables(study, names=["MLP=Our net"])["headline"].caption


def test_methods_that_tie_each_get_a_star_and_a_wide_figure_keeps_its_texts_short(tmp_path):
    cells = grid(method=["cl", "forward", "naive", "supervised"], n=range(100, 120))
    for cell in cells:
        cell["accuracy"] = {"naive": 0.5, "supervised": 0.708 + 0.031 * (cell["n"] % 2)}.get(
            cell["method"], 0.7
        )
    texts = figures(store_cells(tmp_path, cells))["winners"].draw().axes[0].texts
    by_row = [{text.get_text() for text in texts[20 * row : 20 * row + 20]} for row in range(4)]
    assert by_row == [{"★"}, {"★"}, {"20"}, {"+.8", "+4"}]


def test_a_varied_number_gets_a_line_for_each_value_of_another_and_others_a_level_line(tmp_path):
    cells = grid(method="forward", seed=0, accuracy=0.55)
    for weight, decay in product([1.0, 0.01, 0.1], [0.5, 0.9]):
        varied = {"weight": weight, "decay": decay}
        cells.append(
            {"method": "mine", "varied": varied, "key": str(varied), "accuracy": decay - weight / 10}
        )
    found = figures(store_cells(tmp_path, cells))
    (axes,) = found["accuracy_vs_varied"].draw().axes
    lines = {bars.get_label(): bars.lines[0].get_xydata() for bars in axes.containers}
    assert lines.keys() == {"mine (decay=0.5)", "mine (decay=0.9)"} and axes.get_xscale() == "log"
    assert lines["mine (decay=0.9)"] == pytest.approx(np.array([[0.01, 89.9], [0.1, 89], [1, 80]]))
    assert axes.lines[-1].get_label() == "forward" and axes.lines[-1].get_ydata() == pytest.approx([55, 55])
    assert "accuracy_vs_varied_2" not in found


def test_a_line_s_name_keeps_another_parameter_s_text_whole(tmp_path):
    cells = [
        {"method": "mine", "varied": {"weight": w, "rule": "by weight=0"}, "key": str(w)} for w in (1, 2, 3)
    ]
    (axes,) = figures(store_cells(tmp_path, cells))["accuracy_vs_varied"].draw().axes
    assert [bars.get_label() for bars in axes.containers] == ["mine (rule=by weight=0)"]


def test_two_data_sets_of_one_name_keep_their_columns(study):
    plain, named = (tables(study, names=names)["data_sets"].cells for names in ([], ["a=Set", "b=Set"]))
    assert (named.to_numpy() == plain.to_numpy()).all()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--method proden", "unknown method 'proden'"),
        ("--reference likelyhood", "Did you mean 'likelihood'"),
        ("--metric f1", "unknown metric"),
        ("--metric sensitive_auc", "no cell has a value"),
        ("--name cl", "OLD=NEW"),
        ("--name zz=Top", "unknown method, model or data set"),
    ],
)
def test_a_flag_that_the_results_cannot_meet_is_refused(study, capsys, words, message):
    assert main(["report", str(study), *words.split()]) == 2
    assert message in capsys.readouterr().err and not (study / "results.csv").exists()


def test_all_reports_what_earlier_commands_stored(tmp_path):
    for method in ("cl", "forward"):
        store_cells(tmp_path, grid(method=method, seed=range(2)))
    assert list(tables(tmp_path)["accuracy"].cells["Method"]) == ["forward"]
    assert list(tables(tmp_path, every_run=True)["accuracy"].cells["Method"]) == ["forward", "cl"]


@pytest.mark.parametrize(("seeds", "clear"), [(2, "no"), (5, "no"), (6, "yes")])
def test_seeds_that_agree_give_no_interval_and_need_a_sign_test(tmp_path, seeds, clear):
    cells = grid(method=["cl", "forward"], seed=range(seeds))
    found = tables(
        store_cells(tmp_path, [c | {"accuracy": SKILL[c["method"]] + c["seed"] / 1e5} for c in cells])
    )
    assert list(found["winners"].cells.iloc[0])[-2:] == ["10.0", clear]
    assert found["accuracy"].cells.iloc[0, 1] == "60.0 ± 0.1"
