"""The report's sections on respondents who err and on randomised response."""

import numpy as np
import pytest
from made_up import grid, store_cells

from cllbench import Design
from cllbench.report.sections.outline import run_sections
from cllbench.report.view import results_frame
from cllbench.study.results import load_study


def blocks_of(folder, cells):
    study = load_study([store_cells(folder, cells)], "run")
    blocks = [block for section in run_sections(study, results_frame(study)) for block in section.blocks]
    return {
        (b.name, "table" if hasattr(b, "cells") else "figure"): b for b in blocks if not isinstance(b, str)
    }


def test_both_rows_of_an_error_s_figure_start_from_the_truthful_cells(tmp_path):
    limits = {"error_lower": 0.05, "error_upper": 0.25, "seed": range(2)}
    cells = grid(accuracy=0.9, told="no", **limits) + grid(careless=0.1, accuracy=0.8, **limits)
    cells += [c | {"accuracy": 0.8 - 0.2 * c["seed"]} for c in grid(careless=0.1, told="no", **limits)]
    blocks = blocks_of(tmp_path, cells)
    assert ("evasive", "figure") not in blocks
    panels = blocks["careless", "figure"].draw().axes
    drawn = [list(panels[index].lines[0].get_xydata().ravel()) for index in (0, 2, 3, 5)]
    assert np.array(drawn) == pytest.approx(
        np.array([[0, 90, 10, 80], [0, 100, 10, 100], [0, 90, 10, 70], [0, 100, 10, 50]])
    )
    assert blocks["careless", "table"].headings() == [
        ["Method"],
        ["0%"],
        ["10%", "told"],
        ["10%", "not told"],
    ]
    assert blocks["certificate", "table"].rows()[0][1:3] == ["4", "4"]


def test_randomised_response_is_read_at_concealment_s_privacy(tmp_path):
    def cells(L, careless, accuracy):
        posterior = Design(2, L, careless=careless).worst_posterior(np.full(3, 1 / 3))
        return grid(K=2, L=L, careless=careless, accuracy=accuracy, worst_posterior=posterior)

    # At L = 1 the odds of the sensitive class double, as they do at a careless rate of 0.75.
    inside = blocks_of(tmp_path / "a", cells(1, 0.0, 0.7) + cells(2, 0.5, 0.9) + cells(2, 0.9, 0.5))
    assert inside["randomised_response", "table"].rows()[0][:6] == [
        "cl",
        "1",
        "50.0",
        "0.750",
        "70.0",
        "-5.0",
    ]
    lines = inside["randomised_response", "figure"].draw().axes[0].lines
    assert [line.get_xdata().tolist() for line in lines] == [
        pytest.approx([50]),
        pytest.approx([40, 200 / 3]),
    ]
    outside = blocks_of(tmp_path / "b", cells(1, 0.0, 0.7) + cells(2, 0.5, 0.9))
    assert outside["randomised_response", "table"].rows()[0][5] == "–"


def test_the_ceiling_is_found_by_what_it_needs(tmp_path):
    cells = grid(method="peeking", needs="true labels", accuracy=0.99) + grid(method=["a", "b"], accuracy=0.5)
    blocks = blocks_of(tmp_path, cells)
    assert list(blocks["headline", "table"].cells["Method"]) == ["a", "b", "peeking (ceiling)"]
    assert list(blocks["ranks", "table"].cells["Method"]) == ["a", "b"]


def test_the_leak_s_figure_has_a_curve_for_each_mechanism_and_marks_the_features_alone(tmp_path):
    def cells(advantage, odds, accuracy, **design):
        leak = {
            "leak_advantage": advantage,
            "leak_odds": odds,
            "leak_exposed": 0.5,
            "leak_exposed_before": 0.2,
        }
        return grid(accuracy=accuracy, sensitive_auc=0.9, **leak, **design)

    blocks = blocks_of(
        tmp_path,
        cells(0.01, 1.125, 0.7, recorded="no")
        + cells(0.03, 1.5, 0.8, recorded="no", L=3)
        + cells(0.02, np.inf, 0.75)
        + cells(0.04, 2.7, 0.6, L=9, careless=0.85336743, epsilon=1.0)
        + cells(0.01, 2, 0.65, L=9, evasive=0.5),
    )
    *_, advantage, odds, exposed = blocks["leak", "figure"].draw().axes
    curves = {bars.get_label(): bars.lines[0].get_xydata().ravel().tolist() for bars in advantage.containers}
    assert curves == {
        "answers alone": pytest.approx([1, 70, 3, 80]),
        "shown sets": pytest.approx([2, 75]),
        "randomised response": pytest.approx([4, 60]),
        "own coin": pytest.approx([1, 65]),
    }
    assert odds.get_xticklabels()[-1].get_text() == "≥ 1,000"
    assert exposed.lines[-1].get_xdata() == pytest.approx([20, 20])
    assert [row[1:4] for row in blocks["leak", "table"].rows()[-2:]] == [
        ["ε = 1", "4.00", "2.7"],
        ["L = 1", "2.00", "∞"],
    ]
