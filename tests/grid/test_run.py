import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from cllbench.cli import main
from cllbench.grid import sizing, worker
from cllbench.study.results import load_study
from tests.grid.running import MAIN_METHODS, SMALL, rows, stored_keys, words

PROMISED = """data sensitive K L n method phi model seed status lr epoch accuracy sensitive_recall
    error_lower error_upper"""


def test_a_run_writes_its_table_figures_and_page(tmp_path, capsys):
    assert main(["run", *words(SMALL | {"n": "60,all", "out": tmp_path})]) == 0
    table = rows(tmp_path)
    assert len(table) == 16
    assert set(PROMISED.split()) <= table[0].keys()
    assert {row["n"] for row in table} == {"60", "459"}
    for row in table:
        assert float(row["oracle"]) >= float(row["accuracy"])
        assert float(row["error_lower"]) <= float(row["error_estimate"]) <= float(row["error_upper"])
    assert (tmp_path / "figures" / "accuracy_vs_n.pdf").exists()
    assert str(tmp_path / "report.html") in capsys.readouterr().err


def test_every_method_learns_and_all_but_two_learn_the_sensitive_class(run):
    assert run(method=MAIN_METHODS, L=1, n=400, epochs=30, seeds=1, width=32, batch_size=64) == 0
    found = {row["method"]: row for row in rows()}
    assert len(found) == 15
    assert found.pop("answered-only")["sensitive_recall"] == "0"
    assert float(found.pop("naive")["sensitive_precision"]) < 0.5
    for row in found.values():
        assert (
            min(float(row[name]) for name in ("accuracy", "sensitive_recall", "sensitive_precision")) > 0.7
        ), row


@pytest.mark.parametrize(
    ("flags", "score"), [({}, "validation_loss"), ({"select": "caught"}, "validation_error")]
)
def test_the_scores_are_those_of_the_selected_epoch(run, flags, score):
    run(epochs=12, **flags)
    study = load_study([Path("out")], "run")
    curves = study.curves([record["key"] for record in study.records])
    for record in study.records:
        own = curves[record["key"]]
        assert own["test_accuracy"][record["epoch"] - 1] == pytest.approx(record["accuracy"], abs=1e-5)
        assert own[score][record["epoch"] - 1] == min(own[score])
        assert ("N" in own) == (record["method"] == "cl-abs")


def test_only_what_is_missing_is_computed_and_company_changes_nothing(run):
    run(method="likelihood", L=2, seeds=1)
    run(method="likelihood,cl-abs", L="2,1")
    assert len(stored_keys()) == 8
    extended = rows()
    run()
    assert len(stored_keys()) == 8
    run(out="fresh")
    assert rows() == rows("fresh")
    assert sorted(map(str, extended)) == sorted(map(str, rows()))


@pytest.mark.parametrize(
    "change",
    [
        {"epochs": 2},
        {"lr": "1e-3,2e-2"},
        {"width": 8},
        {"batch_size": 32},
        {"weight_decay": 5},
        {"select": "answers"},
        {"precision": "bf16"},
        {"sensitive": 5},
        {"prior": 0.1},
        {"first_seed": 2},
        {"model": "linear"},
        {"data": "gaussian"},
    ],
    ids=str,
)
def test_a_changed_setting_is_never_served_an_old_result(run, change):
    run()
    before = rows()
    assert run(**change) == 0
    assert (len(set(stored_keys())), len(rows())) == (16, 8)
    assert [row["validation_error"] + row["test_risk"] for row in rows()] != [
        row["validation_error"] + row["test_risk"] for row in before
    ]


def test_a_key_follows_a_file_s_content_and_not_its_name(run):
    features = np.random.default_rng(0).normal(size=(200, 2))
    lines = [f"{a},{b},{'xyzw'[i % 4]}" for i, (a, b) in enumerate(features)]
    for name, body in {"a.csv": lines, "b,1.csv": lines[::-1], "c.csv": [*lines[1:], "9,9,x"]}.items():
        Path(name).write_text("\n".join(["u,v,kind", *body]))
        assert run(data=Path(name).resolve(), label="kind") == 0
        assert (
            str(Path.cwd())
            not in Path("out/provenance.json").read_text() + Path("out/store/run.plan").read_text()
        )
        assert len(stored_keys()) == (16 if name == "c.csv" else 8)


def test_a_class_too_rare_to_reach_every_split_still_runs(run):
    lines = [f"{i % 3 + i / 1000},{[-7, 10, 200][i % 3]}" for i in range(90)]
    Path("rare.csv").write_text("\n".join(["x,y", *lines, "5,1000"]))
    assert run(data="rare.csv", label="y", n="all", seeds=4) == 0
    assert {row["sensitive"] for row in rows()} == {"1000"}
    assert "" in {row["sensitive_recall"] for row in rows()}


def test_the_axes_of_phi_sensitive_class_and_prior(run):
    run(
        method="cl,naive,area",
        phi="logistic,hinge",
        sensitive="each",
        prior="data,0.4",
        L=1,
        seeds=1,
        epochs=1,
    )
    table = rows()
    assert len(table) == 5 * 10 * 2
    assert {row["phi"] for row in table if row["method"] == "area"} == {"hinge"}
    shares = [float(row["sensitive_share"]) for row in table if row["prior"] == "0.4"]
    assert np.mean(shares) == pytest.approx(0.4, abs=0.04)


def test_impossible_points_are_skipped_and_listed(run, capsys):
    assert run(L="1,5", n="100,5000", K="3,12") == 0
    assert len(rows()) == 4
    errors = capsys.readouterr().err
    assert all(
        cause in errors for cause in ("L = 5 is outside", "only 459 training rows", "only 9 insensitive")
    )


def test_a_diverging_cell_gets_a_row_and_status_1(run):
    assert run(lr="1e30") == 1
    assert {row["status"].split(":")[0] for row in rows()} == {"diverged"}
    assert run(lr="1e30,1e-2") == 0


def test_flags_override_a_config_and_presets_plan(run, capsys):
    Path("study.toml").write_text('data = "gaussian"\n[run]\nmodel = "linear"\nseeds = 7\n')
    assert run("study.toml") == 0
    assert {(row["data"], row["model"], row["seed"]) for row in rows()} == {
        ("gaussian", "linear", s) for s in "01"
    }
    capsys.readouterr()
    assert main(["run", "quick", "--dry-run", "--epochs", "1", "--out", "dry"]) == 0
    printed = capsys.readouterr()
    assert len(printed.out.splitlines()) > 400
    assert "estimated training time" in printed.err
    assert run("paper", data="digits", batch_size=64, epochs=1, seeds=1, L=1, out="paper") == 0
    assert not Path("dry").exists()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"L": 0}, "--L"),
        ({"L": 4}, "L = 4 is outside 1..K"),
        ({"L": "1.5"}, "whole number"),
        ({"method": "liklihood"}, "Did you mean 'likelihood'"),
        ({"model": "mpl"}, "Did you mean 'mlp'"),
        ({"phi": "hing"}, "Did you mean 'hinge'"),
        ({"data": "digit"}, "Did you mean 'digits'"),
        ({"data": "absent.csv"}, "absent.csv"),
        ({"select": "test"}, "selection rule"),
        ({"sensitive": "x"}, "unknown class"),
        ({"prior": 1}, "--prior"),
        ({"lr": "nan"}, "--lr"),
        ({"depth": 9}, "6k+2"),
        ({"max_memory": 4}, "unit"),
        ({"device": "cuda:99"}, "cuda:99"),
        ({"data": "gaussian", "model": "cnn"}, "needs images"),
        ({"plugin": "absent.py"}, "absent.py"),
        ({"workers": 2, "scheduler": "x"}, "only one"),
        ({"seeds": "1e12"}, "limit"),
        ({"n": "1e12"}, "limit"),
        ({"data": "gaussian", "n": "1e9"}, "limit"),
        ({"K": "1e9"}, "limit"),
        ({"seeds": "1e5", "sensitive": "each"}, "too many cells"),
        ({"out": ""}, "--out"),
    ],
    ids=str,
)
def test_bad_input_exits_2_with_one_line_and_writes_nothing(run, flags, cause, capsys):
    assert run(**flags) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert not list(Path().iterdir())


def test_a_memory_limit_splits_stacks_and_changes_nothing(run, capsys):
    run()
    assert "in 1 stack " in capsys.readouterr().err
    run(max_memory="1MB", out="split")
    assert "in 8 stacks" in capsys.readouterr().err
    assert rows("split") == rows()


def test_a_gpu_s_stacks_grow_with_its_memory_but_stay_under_2_to_the_31_elements():
    def sizes(model, memory, **recipe):
        architecture = sizing.Architecture(model, (3, 32, 32), 10, width=2048, depth=8)
        workload, capacity = (
            sizing.Workload(architecture, sizing.Recipe(**recipe), 9000, 500),
            sizing.Capacity(memory, True),
        )
        trials = sizing.most_trials(workload, capacity)
        return (
            trials,
            sizing.chunk_rows(workload, capacity, trials, 1),
            sizing.chunk_rows(workload, capacity, 1, 1),
        )

    small, large = sizes("mlp", 4 * 10**9), sizes("mlp", 40 * 10**9)
    assert 1 < small[0] < 20 and 10 * small[0] <= large[0] <= 10 * (small[0] + 4)
    assert small[1] < small[2]
    trials, rows, _ = sizes("mlp", 10**14, batch_size=8192)
    assert 2**30 < trials * 8192 * 3072 < 2**31 and trials * rows * 3072 < 2**31
    assert sizes("resnet", 10**11)[0] == 1


def test_running_out_of_memory_halves_the_stack_and_says_so(run, monkeypatch, capsys):
    def train(splits, setups, architecture, recipe, *arguments, **options):
        sizes.append(len(setups) * len(recipe.rates))
        if sizes[-1] > 1:
            raise torch.OutOfMemoryError("no room")
        return real_train(splits, setups, architecture, recipe, *arguments, **options)

    run()
    assert "note:" not in capsys.readouterr().err
    sizes, real_train = [], worker.train_setups
    monkeypatch.setattr(worker, "train_setups", train)
    assert run(out="halved") == 0
    assert capsys.readouterr().err.count("note: a stack was split, as it failed: out of memory") == 1
    assert sizes[:6] == [16, 8, 4, 2, 1, 1]
    assert rows("halved") == rows()
    assert not list(Path("halved/store/checkpoints").iterdir())


def test_resnet_s_loss_falls_on_colour_images(run):
    generator, y = np.random.default_rng(0), np.arange(120) % 4
    images = generator.normal(size=(120, 3, 32, 32)) + generator.normal(size=(4, 3, 1, 1))[y]
    np.savez("images.npz", X=images.astype(np.float32), y=y)
    flags = {"model": "resnet", "depth": 8, "n": "all", "batch_size": 20, "seeds": 1, "lr": 1e-2, "epochs": 4}
    assert run("--deterministic", data="images.npz", method="likelihood", L=2, **flags) == 0
    study = load_study([Path("out")], "run")
    (curves,) = study.curves([study.records[0]["key"]]).values()
    assert curves["objective"][-1] < curves["objective"][0] / 2
    assert not torch.are_deterministic_algorithms_enabled()


@pytest.mark.skipif(not shutil.which(os.environ.get("CXX", "g++")), reason="needs a C++ compiler")
def test_compile_changes_results_only_by_rounding(run):
    example = Path(__file__).parents[2] / "examples" / "plugin.py"
    flags = {
        "seeds": 1,
        "L": 1,
        "n": 128,
        "batch_size": 64,
        "plugin": example,
        "model": "deep",
        "method": "cl",
        "lr": 0.01,
    }
    run(**flags)
    assert run("--compile", out="compiled", **flags) == 0
    for eager, compiled in zip(rows(), rows("compiled"), strict=True):
        assert float(compiled["test_risk"]) == pytest.approx(float(eager["test_risk"]), rel=1e-4)


def test_help_imports_nothing_heavy():
    program = "import sys, cllbench.cli; cllbench.cli.main(['run', '--help']); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).splitlines()[-1].split()
    assert "typer" in loaded
    assert not {"torch", "numpy", "pandas", "matplotlib"} & set(loaded)


def test_a_report_destroys_neither_its_data_nor_a_user_s_file(run, capsys):
    Path("out").mkdir()
    table = "x,y\n" + "".join(f"{i},{i % 4}\n" for i in range(200))
    Path("out/results.csv").write_text(table)
    assert run(data="out/results.csv", label="y") == 2
    assert "would replace the data" in capsys.readouterr().err
    assert run() == run(seeds=1) == 0
    assert [path.read_text() for path in Path("out/replaced").iterdir()] == [table]


def test_slips_of_the_hand_are_named(run, capsys):
    Path("ids.csv").write_text("x,y\n" + "".join(f"{i % 4},{i / 7}\n" for i in range(200)))
    Path("bad.toml").write_text("weight-decay = -1")
    for extra, flags, cause in [
        ((), {"data": "ids.csv", "label": "y"}, "ids or measurements"),
        ((), {"device": "gpu"}, "'cuda'"),
        (("3",), {}, "commas"),
        (("bad.toml",), {}, "bad.toml: weight-decay"),
    ]:
        assert run(*extra, **flags) == 2
        assert cause in capsys.readouterr().err
    assert run("--L", "3", "--recorded", "no", "--recorded=yes", "--epochs", "1") == 0
    assert re.findall(r"only the last (\S+) counted", capsys.readouterr().err) == ["--L", "--recorded"]
