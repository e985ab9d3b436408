"""The report's figures, against scipy and against values worked by hand."""

import numpy as np
import pytest
from made_up import grid, store_cells
from scipy import stats

from cllbench.report.blocks import TableBlock
from cllbench.report.sections.comparison import compare
from cllbench.report.sections.outline import run_sections
from cllbench.report.sections.price import rows_needed
from cllbench.report.view import results_frame
from cllbench.study.columns import RECIPE
from cllbench.study.results import load_study


def results_of(folder, cells):
    return results_frame(load_study([store_cells(folder, cells)], "run"))


def tables_of(folder, cells):
    study = load_study([store_cells(folder, cells)], "run")
    sections = run_sections(study, results_frame(study))
    return {
        block.name: block for section in sections for block in section.blocks if isinstance(block, TableBlock)
    }


def scored(accuracies, **columns):
    """One cell a seed; None stands for a seed that failed."""
    return [
        {"seed": seed, **columns} | ({"status": "diverged"} if value is None else {"accuracy": value})
        for seed, value in enumerate(accuracies)
    ]


def column(table, heading):
    return dict(zip(table.cells["Method"], table.cells[heading], strict=True))


@pytest.mark.parametrize("seeds", [2, 3, 20])
def test_means_and_paired_differences_agree_with_scipy(seeds, tmp_path):
    results = results_of(tmp_path, grid(L=[1, 3], method=["cl", "cl-relu", "naive"], seed=range(seeds)))
    comparison = compare(results.sample(frac=1, random_state=0).reset_index(drop=True))
    assert len(comparison.means) == 6
    for (point, series), means in comparison.means.iterrows():
        at_point = results[results["L"] == comparison.points.at[point, "L"]]
        method = comparison.series.at[series, "method"]
        for score in ("accuracy", "sensitive_recall", "sensitive_precision", "oracle"):
            values = at_point.loc[at_point["method"] == method, score].astype(float)
            interval = stats.ttest_1samp(values, 0).confidence_interval()
            assert means[score] + np.array([-1, 1]) * means[f"{score}_half"] == pytest.approx(interval)
        accuracy = at_point.pivot(index="seed", columns="method", values="accuracy").astype(float)
        if method != (best := accuracy.mean().idxmax()):
            interval = stats.ttest_rel(accuracy[method], accuracy[best]).confidence_interval()
            assert means["gap"] + np.array([-1, 1]) * means["gap_half"] == pytest.approx(interval)


def test_a_difference_pairs_only_the_seeds_that_both_have(tmp_path):
    cells = scored([0.9, 0.8, None], method="a") + scored([0.7, 0.7, 0.1], method="b")
    table = tables_of(tmp_path, cells)["headline"]
    # t(0.975, 1) = 12.706, and both standard errors are 0.05.
    assert column(table, "Accuracy")["a"] == "85.0 ± 63.5 (2/3)"
    assert column(table, "Difference\nfrom the best") == {"a": "best", "b": "-15.0 ± 63.5 (2/3)"}


def test_one_seed_has_no_interval(tmp_path):
    tables = tables_of(tmp_path, grid(L=[1, 3], n=[100, 500], method=["cl", "naive"]))
    assert "One seed" in tables["accuracy"].caption
    assert not [name for name, table in tables.items() if "±" in str(table.rows())]
    assert set(tables["winners"].cells["Clear lead"]) == {"–"}


def test_the_ceiling_is_listed_last_and_never_wins(tmp_path):
    cells = scored([0.99], method="supervised") + scored([0.6], method="a") + scored([0.7], method="b")
    tables = tables_of(tmp_path, cells)
    assert list(tables["headline"].cells["Method"]) == ["a", "b", "supervised (ceiling)"]
    assert tables["headline"].bold == {(1, 1)}
    assert list(tables["ranks"].cells["Method"]) == ["b", "a"]


def test_a_lead_is_clear_where_the_paired_t_test_rejects(tmp_path):
    noise = np.random.default_rng(0).normal(0, 0.02, (9, 2, 5))
    accuracy = 0.7 + noise + np.linspace(0, 0.08, 9)[:, None, None] * np.array([[0], [1]])
    cells = [c for L in range(9) for m in (0, 1) for c in scored(accuracy[L, m], L=L + 1, method=f"m{m}")]
    expected = ["yes" if stats.ttest_rel(*pair).pvalue < 0.05 else "no" for pair in accuracy]
    assert set(expected) == {"yes", "no"}
    assert list(tables_of(tmp_path, cells)["winners"].cells["Clear lead"]) == expected


def test_average_ranks_share_ties_and_leave_out_incomplete_points(tmp_path):
    accuracy = [[0.9, 0.8, 0.7], [0.5, 0.8, 0.8], [0.6, 0.7, 0.6], [0.1, 0.9, None]]
    cells = [
        cell
        for L, row in enumerate(accuracy, 1)
        for method, value in zip("abc", row, strict=True)
        for cell in scored([value], L=L, method=method)
    ]
    table = tables_of(tmp_path, cells)["ranks"]
    ranks = stats.rankdata(-np.array(accuracy[:3]), axis=1).mean(0)
    assert column(table, "Average\nrank") == {m: f"{r:.2f}" for m, r in zip("abc", ranks, strict=True)}
    assert column(table, "Points won\nor tied") == {"a": "1", "b": "2", "c": "1"}
    assert "Left out: 1 point" in table.caption


_OTHER = {
    "fine_tune": True, "encoder_lr_factor": 0.1, "thin": "train",
    "data": "letter", "data_hash": "f" * 16, "sensitive": "0", "prior": 0.3, "model": "linear",
    "model_version": "2", "K": 4, "L": 2, "n": 77, "phi": "hinge", "method_version": "2", "epochs": 7,
    "rates": [0.5], "widths": [16], "depth": 8, "batch_size": 3, "weight_decays": [0.5], "select": "answers",
    "precision": "bf16", "augment": True, "evasive": 0.1, "careless": 0.1, "spread": 1, "skew": 2.0,
    "layers": 2, "optimizer": "sgd", "schedule": "step", "validation": 0.2, "param_overrides": {"m": [1]},
}  # fmt: skip


@pytest.mark.parametrize("name", sorted({*_OTHER, *RECIPE}))
def test_different_settings_are_neither_averaged_nor_named_alike(name, tmp_path):
    cells = scored([0.2, 0.2]) + [{"seed": seed, "accuracy": 0.8, name: _OTHER[name]} for seed in (2, 3)]
    comparison = compare(results_of(tmp_path, cells))
    assert sorted(comparison.means["accuracy"]) == [0.2, 0.8]
    names = {(comparison.name(p), comparison.series.at[s, "name"]) for p, s in comparison.means.index}
    assert len(names) == 2


def test_the_certificate_table_counts_the_misses(tmp_path):
    cells = scored([0.9, 0.8, 0.5], error_lower=0.1, error_upper=0.3)
    assert tables_of(tmp_path, cells)["certificate"].rows() == [["cl", "3", "2", "20.0", "20.0", "20.0"]]


@pytest.mark.parametrize(
    ("target", "rows", "relation"), [(0.6, 200, ""), (0.8, 1600, ""), (0.4, 100, "≤"), (0.9, 1600, ">")]
)
def test_rows_needed_interpolates_in_log_n_and_never_extrapolates(target, rows, relation):
    found = rows_needed(np.array([100, 400, 1600]), np.array([0.5, 0.7, 0.8]), target)
    assert found == (pytest.approx(rows), relation)


def test_the_price_is_K_over_L_where_only_answered_rows_count_and_takes_in_validation(tmp_path):
    points = grid(K=4, L=[1, 4], n=[100, 1000])
    cells = [c | {"accuracy": 0.1 * np.log(c["n"] * c["L"]), "n_validation": c["n"] // 5} for c in points]
    assert tables_of(tmp_path, cells)["price"].rows() == [["cl", "69.1", "300", "1,200", "4.0×"]]


def test_only_a_table_with_a_partial_mean_explains_the_mark(tmp_path):
    tables = tables_of(tmp_path, [{"seed": 0}, {"seed": 1, "sensitive_precision": None}])
    assert "(k/2)" in tables["headline"].caption and "(1/2)" in str(tables["headline"].rows())
    assert "(k/2)" not in tables["accuracy"].caption
