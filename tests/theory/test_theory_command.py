"""`cllbench theory` as users call it: outputs, awkward populations, resuming, failure and bad input."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cllbench.cli import main
from cllbench.report.blocks import FigureBlock, Section
from cllbench.report.page import report_files
from cllbench.report.sections.outline import run_sections
from cllbench.study.results import load_study
from cllbench.study.settings import load_settings
from cllbench.study.store import Store
from theory import config, report
from theory.bounds import registered
from theory.bounds.trained import TrainedNets, measure_trained
from theory.claims import TERMS
from theory.measure.experiment import PopulationCache
from theory.report import gap
from theory.report.frames import TheoryResults
from theory.report.nets import rank_correlation, trained_section
from theory.report.outline import theory_sections
from theory.report.text_tables import exponent_table

PROMISED = (
    "data class B phi K L n method error_mean error_q95 rademacher rademacher_se rademacher_upper theorem5 "
    "theorem5_sum theorem5_repaired predicted fast_rate "
    "offset_mean offset_se offset_tail refit_estimate trivial_error"
)
EVERY_METHOD = "cl,cl-released,cl-relu,cl-guided,supervised"
BOUNDS_PLUG_IN = """
import theory

@theory.register_bound("<b>$1/n^$")
def loose(point):
    return 100 * point.rho * point.rank / point.n

@theory.register_bound("n", method="supervised")
def false(point):
    return None if point.n < 1e4 else 1 / point.n_answered**2
"""


@pytest.fixture(autouse=True)
def quick_and_clean(few_draws, unstamped):
    yield
    registered.REGISTERED_BOUNDS.clear()


def write_table(path, features, labels):
    pd.DataFrame(features).add_prefix("x").assign(y=labels).to_csv(path, index=False)
    return ["--data", str(path), "--label", "y"]


@pytest.fixture
def table(tmp_path):
    # The name would break a figure's maths text, or run in a spreadsheet, if it were not kept as text.
    features = np.random.default_rng(0).normal(size=(30, 2)) + np.arange(30)[:, None] % 3
    return write_table(tmp_path / "=$x^$.csv", features, list("abc") * 10)


@pytest.fixture
def undrawn(monkeypatch):
    monkeypatch.setattr("theory.report.outline.theory_sections", lambda study, run: [])


@pytest.fixture
def measured(monkeypatch):
    """The n of each point that is computed. Such tests read no verdict, so none is pooled."""
    monkeypatch.setattr(report, "verdict_rows", lambda checks: pd.DataFrame({"claim": []}))
    sizes, measure = [], PopulationCache.measure
    monkeypatch.setattr(
        PopulationCache, "measure", lambda self, p, tick: sizes.append(p["n"]) or measure(self, p, tick)
    )
    return sizes


def theory(out, *words):
    return main(["theory", "--repeats", "4", "--device", "cpu", "--out", str(out), *words])


def rows_of(out):
    return pd.read_csv(out / "theory.csv", dtype={"note": str}).fillna({"note": ""})


def test_every_class_end_to_end_beside_a_run(tmp_path, table, sketched, monkeypatch, capsys):
    # Of the run's own sections, only the summary matters here.
    monkeypatch.setattr(
        "cllbench.report.sections.outline.run_sections", lambda *given: run_sections(*given)[:1]
    )
    out = tmp_path / "out"
    grid = ["--L", "1,2", "--n", "12,19", "--method", "cl,likelihood", "--seeds", "2", "--epochs", "2"]
    assert main(["run", *table, *grid, "--device", "cpu", "--out", str(out)]) == 0
    assert theory(out, *table, "--class", "linear,table,mlp", "--L", "1,2,3", "--n", "1e3,1e12") == 0
    printed = capsys.readouterr()
    assert "could not draw" not in printed.err and "L = 3 is outside" in printed.err
    assert "Verdict" in printed.out and str(out / "report.html") in printed.err

    rows = rows_of(out)
    assert len(rows) == 3 * 2 * 2 * 2 and set(PROMISED.split()) <= set(rows)
    assert set(rows["data"]) == {"'=$x^$"}
    assert rows[list(TERMS)].sum(axis=1).tolist() == pytest.approx(rows["theorem5"].tolist(), rel=1e-5)
    assert (rows["rademacher"] <= rows["rademacher_upper"]).all()
    assert ((rows["error_kind"] == "estimate") == (rows["class"] == "mlp")).all()
    assert (rows["note"] != "")[rows["fast_rate"].isna()].all()
    names = "bound_vs_gap bound_vs_gap_grid bound_vs_gap_mlp_square slack bound_terms rademacher lemma4_table"
    assert ((rows["offset_kind"] == "lower estimate") == (rows["class"] == "mlp"))[::2].all()
    assert rows["offset_tail"].notna().tolist() == (rows["method"] == "cl").tolist()
    for name in [*names.split(), "bound_vs_gap_long_range", "proof_steps", "one_sample", "trained_nets"]:
        assert {path.suffix for path in out.glob(f"figures/{name}.*")} == {".png", ".pdf"}
    page = (out / "report.html").read_text()
    assert "A diagnostic, not a bound" in page and page.count("Summary</h2>") == 1
    assert page.index('id="figure-bound_vs_gap"') < page.index('id="section-2"')
    by_method = (out / "tables" / "trained_nets.md").read_text()
    assert "| cl |" in by_method and "| all |" not in by_method and "likelihood" not in by_method

    repeats = pd.read_csv(out / "theory_repeats.csv").groupby(["class", "L", "n", "method"])["error"]
    assert set(repeats.size()) == {4}
    means = rows.set_index(["class", "L", "n", "method"])["error_mean"].sort_index()
    assert repeats.mean().tolist() == pytest.approx(means.tolist(), rel=1e-5, abs=0)

    trained = measure_trained(load_study([out], "run"), 0.05).rows
    results = pd.read_csv(out / "results.csv").query("method == 'cl'")
    assert trained["gap"].tolist() == pytest.approx(
        (results["test_risk"] - results["train_risk"]).abs().tolist()
    )

    script = (
        "import sys, pathlib, theory.report as r; from cllbench.study.results import load_study as load; "
        "t, run = (load([pathlib.Path(sys.argv[1])], kind) for kind in ('theory', 'run')); "
        "from theory.bounds.trained import measure_trained; "
        "r.tables(t); assert 'matplotlib' not in sys.modules; "
        "from theory.report.outline import theory_sections; "
        "theory_sections(t, measure_trained(run, 0.05)); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script, out], check=False).returncode == 0


def test_other_methods_and_a_plug_ins_bounds(tmp_path, table, sketched, capsys):
    out, plugin = tmp_path / "out", tmp_path / "mine.py"
    plugin.write_text(BOUNDS_PLUG_IN)
    words = [
        *table,
        "--L",
        "1",
        "--n",
        "1e3,1e5",
        "--method",
        "cl-guided,cl-relu,cl",
        "--plugin",
        str(plugin),
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("theory.report.outline._anatomy", lambda measured: Section("Left out"))
        assert theory(out, *words) == 0
    assert "could not draw" not in capsys.readouterr().err and (out / "figures" / "estimators.png").exists()
    rows = rows_of(out).set_index("method")
    assert rows.index.tolist() == ["cl-guided", "cl-relu", "cl", "supervised"] * 2
    assert rows.loc["cl", "bound_<b>$1/n^$"].tolist() == pytest.approx([0.6, 0.006])
    assert rows.loc["supervised", "bound_n"].isna().tolist() == [True, False]
    prices = pd.read_csv(out / "theory_prices.csv").set_index(["method", "n"])["price"]
    true_errors = rows.loc["supervised", "error_mean"].to_numpy()
    place = np.log(rows.loc["cl", "error_mean"].iloc[1] / true_errors[0]) / np.log(
        true_errors[1] / true_errors[0]
    )
    assert prices["cl", 10**5] == pytest.approx(100 ** (1 - place), rel=1e-4) and np.isnan(prices["cl", 1000])
    verdicts = pd.read_csv(out / "verdicts.csv").set_index("claim")["verdict"]
    assert verdicts[["<b>$1/n^$", "n", "offset_tail"]].tolist() == ["holds", "fails", "holds"]
    assert "<b>" not in (page := (out / "report.html").read_text()) and "&lt;b&gt;$1/n^$" in page
    labels = [
        text.get_text()
        for text in gap.at_real_sizes(TheoryResults(load_study([out], "theory"))).axes[0].texts
    ]
    assert r"<b>\$1/n^\$" in labels


@pytest.mark.parametrize(
    ("old", "new", "status", "said"),
    [
        ("100 *", "200 *", 0, "0 of 1 grid points are already stored"),
        ("point.rank", "point.depth", 1, "raised AttributeError"),
        ("100 *", "-1 *", 1, "must give a number of 0 or more"),
        ('"n"', '"Theorem5"', 2, "already a bound called 'theorem5'"),
        ("supervised", "supervized", 2, "Did you mean 'supervised'"),
    ],
)
def test_an_edited_or_faulty_bound(tmp_path, table, undrawn, capsys, old, new, status, said):
    plugin = tmp_path / "mine.py"
    before = [(BOUNDS_PLUG_IN, 0)] * (status == 0)
    for text, expected in (*before, (BOUNDS_PLUG_IN.replace(old, new), status)):
        plugin.write_text(text)
        capsys.readouterr()
        assert theory(tmp_path, *table, "--L", "1", "--n", "10", "--plugin", str(plugin)) == expected
    assert said in capsys.readouterr().err


def test_a_store_of_format_1_reports_with_the_new_columns_empty():
    study = load_study([Path(__file__).parents[1] / "released" / "store-1"], "theory")
    tables = report.tables(study)
    assert tables["theory.csv"][PROMISED.split()[-5:]].isna().all(axis=None)
    assert tables["theory.csv"]["theorem5"].notna().all() and tables["theory_repeats.csv"].empty


def test_an_exponent_is_called_an_estimate_if_any_of_its_own_errors_is_one():
    measured = TheoryResults(load_study([Path(__file__).parents[1] / "released" / "store-3"], "theory"))
    exact = measured.rows.assign(error_kind="exact")
    later = exact.assign(n=10 * exact["n"], error_kind=np.where(exact["method"] == "cl", "exact", "estimate"))
    measured.rows = pd.concat([exact, later], ignore_index=True)
    names = exponent_table(measured, [0]).cells["Quantity"]
    assert names[:2].tolist() == ["Error of cl", "Error of cl-released (estimate)"]


def test_trained_nets_tells_apart_methods_with_no_style_of_their_own():
    rows = pd.DataFrame({"method": ["cl-guided", "mine"], "bound": [10.0, 20.0], "gap": [0.1, 0.2]})
    rows = rows.assign(data="digits", model="mlp", risk_phi="square", scarcity=0.1)
    lines = trained_section(TrainedNets(rows, 2, 0.05)).blocks[0].draw().axes[0].lines
    assert len({line.get_marker() for line in lines}) == 2


def test_rank_correlation():
    rows = pd.DataFrame({"bound": [1, 10, 100, 1e9], "gap": [0.1, 0.3, 0.2, 0.4], "flat": 1})
    assert rank_correlation(rows, "bound") == pytest.approx(0.8)  # 1 − 6·2/(4·15)
    assert np.isnan(rank_correlation(rows, "flat"))


@pytest.mark.parametrize(
    "features",
    [np.ones((6, 2)), np.arange(6.0)[:, None] * [1, 2, 0], np.random.default_rng(0).normal(size=(6, 20))],
    ids=["constant", "rank-deficient", "wide"],
)
def test_awkward_populations_and_designs(tmp_path, undrawn, features):
    table = write_table(tmp_path / "t.csv", features, list("abc") * 2)
    grid = ["--class", "linear,table", "--K", "1,2", "--L", "1,2", "--n", "1,1e15", "--method", EVERY_METHOD]
    assert theory(tmp_path / "out", *table, *grid) == 0
    rows = rows_of(tmp_path / "out")
    one, many = rows[rows["n"] == 1], rows[(rows["n"] > 1) & (rows["method"] == "cl")]
    assert one["theorem5"].isna().all() and one["note"].str.contains("is empty in 4 of 4 repeats").all()
    assert (rows["error_mean"] >= 0).all() and rows.query("method == 'cl'")["theorem5_repaired"].notna().all()
    assert len(many) == 6 and (many["error_mean"] < 1e-12).all() and many["theorem5"].notna().all()


def test_figures_of_one_point_with_an_empty_group_and_no_error(tmp_path, table, sketched, capsys):
    one = ["--K", "1", "--L", "1", "--n", "1", "--repeats", "1", "--method", "cl-guided"]
    assert theory(tmp_path, *table, "--class", "table", *one) == 0
    assert theory(tmp_path, *table, "--class", "table", "--phi", "hinge", "--L", "2", "--n", "1e9") == 0
    assert "could not draw" not in capsys.readouterr().err
    assert rows_of(tmp_path)["error_mean"].tolist() == [0, 0]


def test_only_missing_points_are_computed_and_order_does_not_matter(tmp_path, table, undrawn, measured):
    grown, fresh = tmp_path / "grown", tmp_path / "fresh"
    assert theory(grown, *table, "--L", "1", "--n", "1e6") == 0
    assert theory(grown, *table, "--L", "1", "--n", "100,1e6") == 0
    assert theory(grown, *table, "--L", "1", "--n", "1e6,100") == 0
    assert measured == [10**6, 100]
    assert theory(fresh, *table, "--L", "1", "--n", "1e6,100") == 0
    assert (grown / "theory.csv").read_bytes() == (fresh / "theory.csv").read_bytes()


@pytest.mark.parametrize(
    "change", ["--B 2", "--delta 0.1", "--seed 1", "--repeats 5", "--sensitive a", "--method cl,cl-relu"]
)
def test_a_changed_setting_is_not_served_from_the_store(tmp_path, table, undrawn, measured, change):
    for words in ([], change.split()):
        assert theory(tmp_path, *table, "--L", "1", "--n", "1e6", *words) == 0
    assert len(measured) == 2 and len(rows_of(tmp_path)) == 2


@pytest.mark.parametrize(("error", "status", "left"), [(ValueError("no"), 1, 1), (KeyboardInterrupt, 130, 2)])
def test_a_failure_or_an_interruption_loses_nothing(tmp_path, table, undrawn, measured, error, status, left):
    words, measure = [*table, "--L", "1", "--n", "1e6,1e7,1e8"], PopulationCache.measure

    def faulty(self, point, tick):
        if point["n"] == 10**7:
            raise error
        return measure(self, point, tick)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(PopulationCache, "measure", faulty)
        assert theory(tmp_path, *words) == status
    if status == 1:
        assert rows_of(tmp_path)["status"][::2].tolist() == ["ok", "failed: ValueError: no", "ok"]
    measured.clear()
    assert theory(tmp_path, *words) == 0
    assert len(measured) == left and set(rows_of(tmp_path)["status"]) == {"ok"}


def test_a_report_with_no_finished_point_says_why(tmp_path, table, monkeypatch):
    monkeypatch.setattr(PopulationCache, "measure", lambda *_: 1 / 0)
    assert theory(tmp_path, *table, "--n", "10") == 1
    assert "ZeroDivisionError" in (tmp_path / "report.html").read_text()


def test_a_truncated_point_is_set_aside_and_computed_again(tmp_path, table, undrawn, measured):
    words = [*table, "--L", "1", "--n", "1e6"]
    assert theory(tmp_path, *words) == 0
    (shard,) = (tmp_path / "store").glob("theory-*")
    shard.write_bytes(shard.read_bytes()[:-50])
    assert theory(tmp_path, *words) == 0
    assert len(measured) == 2 and len(list((tmp_path / "store" / "set-aside").iterdir())) == 1


def test_a_second_command_on_one_folder_is_refused(tmp_path, table, capsys):
    with Store(tmp_path, "run").writing():
        assert theory(tmp_path, *table, "--L", "1") == 2
    assert "another cllbench command" in capsys.readouterr().err


def test_merged_studies_that_differ_in_a_setting_get_curves_of_their_own(tmp_path, table):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("theory.report.outline.theory_sections", lambda study, run: [])
        for seed in "01":
            assert theory(tmp_path / seed, *table, "--L", "1", "--n", "1e6", "--seed", seed) == 0
    section = theory_sections(load_study([tmp_path / "0", tmp_path / "1"], "theory"), None)[1]
    first, _, second = (block for block in section.blocks if isinstance(block, FigureBlock))
    assert "seed 0" in first.caption and "seed 1" in second.caption
    assert "figures/bound_vs_gap_linear_square.png" in report_files("", [Section("", [second])])


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--class liner", "Did you mean 'linear'"),
        ("--phi sqare", "Did you mean 'square'"),
        ("--phi hinge", "no exact solver"),
        ("--method liklihood", "Did you mean 'likelihood'"),
        ("--method proden", "proden changes its targets as it trains"),
        ("--method compu", "registered with prepare, stages"),
        ("--method likelihood --n 1e7", "measured up to n = 1,000,000 at K = 9"),
        ("--method likelihood --param beta=1", "no chosen method has parameters"),
        ("--L 0", "--L"),
        ("--L 10", "L = 10 is outside"),
        ("--K 1e12", "only 9"),
        ("--B 0", "--B"),
        ("--B nan", "--B"),
        ("--n 2.5", "whole number"),
        ("--n 1e16", "limits"),
        ("--repeats 1e12", "limits"),
        ("--delta 1", "--delta"),
        ("--seed -1", "--seed"),
        ("--device gpu", "device"),
        ("--sensitive ten", "ten"),
        ("--data absent.csv", "absent.csv"),
        ("--plugin absent.py", "absent.py"),
        ("absent.toml", "absent.toml"),
        pytest.param(f"--B {','.join(map(str, range(1, 1000)))}", "too many grid points", id="grid"),
    ],
)
def test_bad_input_is_one_line_and_leaves_the_folder_alone(tmp_path, capsys, words, cause):
    assert theory(tmp_path / "out", *words.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line and not (tmp_path / "out").exists()


def test_a_population_past_the_limit_is_refused(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(config, "POPULATION_VALUES", 1797 * 64 - 1)
    assert theory(tmp_path / "out") == 2
    assert "rows x features" in capsys.readouterr().err and not (tmp_path / "out").exists()


@pytest.mark.parametrize("preset", ["quick", "claims"])
def test_presets_vary_every_axis(preset):
    settings = load_settings(config.TheoryConfig, "theory", preset, {})
    assert min(len(settings.K), len(settings.L), len(settings.n)) >= 2
