"""`cllbench report` and `cllbench status` on stored results."""

import json
import subprocess
import sys

import pandas as pd
import pytest
from made_up import grid, store_cells
from PIL import Image

from cllbench.cli import main
from cllbench.report import page
from cllbench.report.blocks import FigureBlock
from cllbench.report.sections.comparison import compare
from cllbench.report.sections.formatting import style_of
from cllbench.report.sections.outline import run_sections
from cllbench.report.view import METRICS, View, results_frame
from cllbench.study.columns import RESULT_COLUMNS
from cllbench.study.results import load_study


@pytest.fixture
def undrawn(monkeypatch):
    """Drawing is most of a report's time."""
    monkeypatch.setattr(page, "_picture", lambda block: page._Picture(b"png", b"pdf", 1))


def report(*words):
    return main(["report", *map(str, words)])


def figures_of(folder, cells):
    study = load_study([store_cells(folder, cells)], "run")
    sections = run_sections(study, results_frame(study))
    return {
        block.name: block
        for section in sections
        for block in section.blocks
        if isinstance(block, FigureBlock)
    }


def test_a_grid_gets_every_figure_without_torch(tmp_path):
    cells = grid(K=[4, 9], L=[1, 3], n=[200, 2000], method=["cl", "naive", "supervised"], seed=range(2))
    store_cells(tmp_path, cells)
    script = "import sys; from cllbench.cli import main; sys.exit(main() or 'torch' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", script, "report", tmp_path], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, f"report: {tmp_path / 'report.html'}\n")
    names = {"accuracy_vs_n", "accuracy_vs_L", "accuracy_vs_privacy", "accuracy_heat_map", "winners", "price"}
    names |= {"training_curves", "oracle_flattery"}
    assert {p.name for p in (tmp_path / "figures").iterdir()} == {
        f"{n}.{e}" for n in names for e in ("png", "pdf")
    }
    with Image.open(tmp_path / "figures" / "accuracy_vs_n.png") as image:
        assert image.convert("RGB").getpixel((0, 0)) == (255, 255, 255)
    results = pd.read_csv(tmp_path / "results.csv")
    assert list(results) == list(RESULT_COLUMNS)
    assert results[list(cells[0])].to_dict("records") == cells


def test_the_privacy_figure_plots_what_none_gives_away(tmp_path):
    cells = [c | {"accuracy": c["L"] / 5} for c in grid(K=4, L=[1, 2, 4], sensitive_share=0.2)]
    (line,) = figures_of(tmp_path, cells)["accuracy_vs_privacy"].draw().axes[0].lines
    assert line.get_xdata() == pytest.approx([0.2 / 0.8, 0.2 / 0.6, 1])
    assert line.get_ydata() == pytest.approx([20, 40, 80])


def test_intervals_fit_inside_their_panel(tmp_path):
    cells = [c | {"accuracy": 0.5 + 0.04 * c["seed"]} for c in grid(n=[100, 200], seed=range(2))]
    low, high = figures_of(tmp_path, cells)["accuracy_vs_n"].draw().axes[0].get_ylim()
    assert low < 52 - 25.4 and high > 52 + 25.4


def test_users_methods_get_colours_of_their_own(tmp_path):
    study = load_study([store_cells(tmp_path, grid(method=list("abcdefg")))], "run")
    comparison = compare(results_frame(study))
    assert len({style_of(comparison, series)["color"] for series in range(7)}) == 7


def test_a_figure_that_cannot_be_drawn_is_named_and_the_rest_is_written(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(page, "_picture", lambda block: 1 / 0)
    assert report(store_cells(tmp_path, grid())) == 0
    assert "could not draw accuracy_vs_n: ZeroDivisionError" in capsys.readouterr().err
    assert "accuracy_vs_n could not be drawn" in (tmp_path / "report.html").read_text("utf-8")


def test_merging_counts_each_cell_once_and_prefers_a_result_to_a_failure(tmp_path, undrawn):
    first = store_cells(tmp_path / "a", grid(seed=[0, 1], accuracy=0.5) + grid(seed=2, status="diverged"))
    second = store_cells(tmp_path / "b", grid(seed=1, accuracy=0.5) + grid(seed=2, accuracy=0.8))
    for folders in ([first, second], [second, first, second]):
        assert report(*folders, "--out", tmp_path / "both") == 0
        results = pd.read_csv(tmp_path / "both" / "results.csv").set_index("seed")
        assert sorted(results["accuracy"].items()) == [(0, 0.5), (1, 0.5), (2, 0.8)]
        assert "| cl | 60.0 ± 43.0 |" in (tmp_path / "both" / "tables" / "accuracy.md").read_text("utf-8")
        assert len(json.loads((tmp_path / "both" / "provenance.json").read_bytes())["commands"]) == 2


def test_merging_keeps_different_settings_apart(tmp_path, undrawn, capsys):
    first = store_cells(tmp_path / "a", grid(epochs=5, seed=0, accuracy=0.2))
    second = store_cells(tmp_path / "b", grid(epochs=9, seed=1, accuracy=0.8))
    assert report(first, second, "--out", tmp_path / "both") == 0
    printed = capsys.readouterr().out
    assert "epochs 5" in printed and "epochs 9" in printed
    assert printed.split()[-3:] == ["cl", "20.0", "80.0"]


def test_failed_missing_and_skipped_cells_show_with_their_reason(tmp_path, undrawn, capsys):
    cells = grid(method="cl") + grid(method="a", status="diverged", seed=[0, 1]) + grid(L=2, status="missing")
    store_cells(tmp_path, cells, skipped=[{"K": 2, "L": 3, "reason": "L exceeds K"}])
    assert main(["status", str(tmp_path)]) == 0
    assert capsys.readouterr().out == "run: 1 done, 2 failed, 1 missing, 1 skipped\n  2 x diverged\n"
    assert report(tmp_path) == 0
    assert list(pd.read_csv(tmp_path / "results.csv")["status"]) == ["ok", "diverged", "diverged", "missing"]
    rows = {
        "failed": "| a | 0, 1 | diverged |",
        "missing": "not computed yet",
        "skipped": "L = 3 | L exceeds K",
    }
    for name, row in rows.items():
        assert row in (tmp_path / "tables" / f"{name}.md").read_text("utf-8")


@pytest.mark.parametrize("status", ["diverged", "missing"])
def test_a_study_with_no_result_still_gets_a_report(status, tmp_path):
    assert report(store_cells(tmp_path, grid(L=[1, 2], status=status))) == 0
    assert "2 cells: 0 done" in (tmp_path / "report.html").read_text("utf-8")


def test_stale_files_go_but_the_users_own_stay(tmp_path, undrawn):
    report(store_cells(tmp_path, grid(L=[1, 2], method=["cl", "naive"])))
    kept = [tmp_path / "tables" / "ranks.tex", tmp_path / "figures" / "mine.png"]
    for path in kept:
        path.write_text("by hand")
    assert (tmp_path / "figures" / "accuracy_vs_L.png").exists()
    report(store_cells(tmp_path, grid()))
    assert not (tmp_path / "figures" / "accuracy_vs_L.png").exists()
    assert [path.read_text() for path in kept] == ["by hand"] * 2
    assert len(pd.read_csv(tmp_path / "results.csv")) == 1


def test_provenance_has_the_config_and_hash(tmp_path, undrawn):
    report(store_cells(tmp_path, grid(data_hash="0123abcd"), config={"data": ["wine.csv"]}))
    for name in ("provenance.json", "report.html"):
        written = (tmp_path / name).read_text("utf-8")
        assert all(fact in written for fact in ("wine.csv", "0123abcd", "a CPU", "abc123"))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("nowhere", "no such folder: nowhere"),
        ("file", "file is not a folder"),
        ("a empty --out both", "empty holds no results"),
        ("a b", "add --out DIR"),
        ("a b --out a", "holds a study"),
        ("a --out file", "cannot write"),
    ],
)
def test_bad_input(words, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        store_cells(tmp_path / name, grid())
    (tmp_path / "empty").mkdir()
    (tmp_path / "file").touch()
    assert report(*words.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


def _figure(folder, name, cells, **view):
    study = load_study([store_cells(folder, cells)], "run")
    blocks = [b for s in run_sections(study, results_frame(study), View(**view)) for b in s.blocks]
    return next(b for b in blocks if isinstance(b, FigureBlock) and b.name == name).draw()


def test_a_method_far_behind_is_written_at_the_edge_and_one_n_has_a_row_for_each_method(tmp_path):
    def cells(n):
        scores = {"cl": 0.8, "likelihood": 0.9, "mine": 0.85, "naive": 0.15}
        return [cell | {"accuracy": scores[cell["method"]]} for cell in grid(method=list(scores), n=n)]

    (axes,) = _figure(tmp_path / "trend", "accuracy_vs_n", cells([100, 200])).axes
    assert 75 < axes.get_ylim()[0] < 80 and [text.get_text() for text in axes.texts] == ["15", "15"]
    (axes,) = _figure(tmp_path / "one", "accuracy_vs_n", cells(100), reference="mine").axes
    assert [label.get_text() for label in axes.get_yticklabels()] == [
        "cl",
        "likelihood",
        "mine (reference)",
        "naive",
    ]
    assert [line.get_xdata()[0] for line in axes.lines[:3]] == pytest.approx([80, 90, 85])


def test_a_method_keeps_its_colour_in_any_company(tmp_path):
    def colour(folder, methods):
        (axes,) = _figure(tmp_path / folder, "accuracy_vs_n", grid(method=methods, n=[500, 900])).axes
        return next(line.get_color() for line in axes.lines if line.get_label() == "mine")

    assert colour("alone", ["mine"]) == colour("later", ["yours", "cl", "mine"])


def test_the_winners_figure_names_its_metric_on_a_colour_bar(tmp_path):
    figure = _figure(
        tmp_path, "winners", grid(method=["cl", "mine"], L=[1, 2]), metric=METRICS["sensitive_recall"]
    )
    assert "sensitive recall" in figure.axes[-1].get_ylabel()


def test_sd_gives_standard_deviations_and_an_oracle_beside_another_metric_is_named(tmp_path, capsys):
    cells = [{"seed": seed, "sensitive_f1": f1} for seed, f1 in enumerate((0.1, 0.5))]
    folder = store_cells(tmp_path, cells, curves=False)
    assert main(["report", str(folder), "--metric", "sensitive_f1", "--sd"]) == 0
    table = capsys.readouterr().out
    assert (
        "30.0 ± 28.3" in table
        and "standard deviation" in " ".join(table.split())
        and "Oracle accuracy" in table
    )


def test_a_curve_with_one_point_is_marked(tmp_path):
    curves = {"objective": [1.0] * 20, "log.once": [float("nan")] * 6 + [0.5] + [float("nan")] * 13}
    (line,) = _figure(tmp_path, "training_curves", [{"curves": curves}]).axes[1].lines
    assert (line.get_xydata().tolist(), line.get_markevery()) == ([[7, 0.5]], (0, 1))
