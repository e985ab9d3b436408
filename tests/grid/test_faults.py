"""Kills, full disks and damaged stores. CLLBENCH_KILLS=20 runs the long form of the first test."""

import errno
import os
import random
import shutil
import signal
import time
from pathlib import Path

import pytest

from cllbench.cli import main
from cllbench.study.results import load_study
from cllbench.study.store import FORMAT, Store
from cllbench.training import checkpoint
from cllbench.training.trainer import Training
from tests.grid.running import HELD, held_worker, rows, start, stored_keys

FORMAT_1 = Path(__file__).parents[1] / "released" / "store-1"
CHECKPOINT_1 = FORMAT_1.with_name("checkpoint-1")
OFTEN = "import cllbench.training.checkpoint as c; c.SECONDS_BETWEEN = 0.02"


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_kills_at_random_moments_leave_the_results_of_a_clean_run(run):
    kills, chance = int(os.environ.get("CLLBENCH_KILLS", "3")), random.Random(0)
    flags = {"method": "cl-abs,proden,likelihood", "seeds": 4 * kills, "epochs": 40, "batch_size": 32}
    began = time.monotonic()
    run(out="clean", **flags)
    share = (time.monotonic() - began) / kills
    for _ in range(kills):
        with start(prelude=OFTEN, **flags) as process:
            assert any(line.startswith("training") for line in process.stderr)
            time.sleep(chance.uniform(0, share / 2))
            process.kill()
    assert run(**flags) == 0
    assert rows() == rows("clean")
    assert len(stored_keys()) == len(rows())
    assert not [*Path("out").rglob("*.npz"), *Path("out").rglob("*.partial")]


def test_a_checkpoint_is_used_even_after_the_grid_grows(run, monkeypatch, capsys):
    def step(training, *arguments):
        steps.append(training.steps_done)
        if steps == [0, 1, 2]:
            raise KeyboardInterrupt
        real_step(training, *arguments)

    run(out="clean", L="1,2,3")
    steps, real_step = [], Training._step
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN", 0)
    monkeypatch.setattr(Training, "_step", step)
    assert run() == 130
    assert main(["status", "out"]) == 0
    assert "0 done, 0 failed, 8 missing" in capsys.readouterr().out
    assert run(L="1,2,3") == 0
    assert steps[3:5] == [2, 0]
    assert rows() == rows("clean")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_second_command_is_refused_and_a_signal_stops_the_first_cleanly(run, stop, capsys):
    Path("held.py").write_text(HELD)
    Path("hold").touch()
    flags = {"plugin": "held.py", "method": "held"}
    with start(**flags) as process:
        try:
            held_worker(process)
            assert run() == 2
            process.send_signal(stop)
            errors = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert "another cllbench command" in capsys.readouterr().err
    assert process.returncode == 130
    assert "run the same command again" in errors
    assert "Traceback" not in errors
    Path("hold").unlink()
    assert run(**flags) == 0


@pytest.mark.parametrize("writes_left", [0, 1, 2])
@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_failing_disk_gives_a_clear_error_and_loses_nothing(run, code, writes_left, monkeypatch, capsys):
    def fsync(descriptor):
        if next(writes) >= writes_left:
            raise OSError(code, os.strerror(code))

    run()
    before, writes = set(stored_keys()), iter(range(100))
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        patch.setattr(checkpoint, "SECONDS_BETWEEN", 0 if writes_left == 2 else 60)
        assert run(seeds=4) == 2
    assert os.strerror(code) in capsys.readouterr().err.splitlines()[-1]
    assert set(stored_keys()) == before
    assert main(["report", "out"]) == 0
    assert run(seeds=4) == 0


@pytest.mark.parametrize(
    "damage",
    [
        lambda b: b[: len(b) // 2],
        lambda b: b"",
        lambda b: b.replace(b'"ok"', b'"OK"'),
        lambda b: b"\x89PNG\xff" * 9,
    ],
    ids=["truncated", "empty", "altered", "foreign"],
)
def test_a_damaged_file_is_named_set_aside_and_recomputed(run, damage, capsys):
    run()
    clean, store = rows(), Path("out/store")
    (store / "checkpoints").mkdir(exist_ok=True)
    shard = min(store.glob("run-*"))
    damaged, paths = (
        damage(shard.read_bytes()),
        [shard, store / f"checkpoints/{'a' * 32}-{'b' * 8}-cpu.npz", store / "run.plan"],
    )
    for path in paths:
        path.write_bytes(damaged)
    assert run() == 0
    assert rows() == clean
    errors = capsys.readouterr().err
    assert all(path.name in errors for path in paths)
    assert list(contents(store / "set-aside").values()) == [damaged] * len(paths)


@pytest.mark.parametrize("command", ["run", "report", "status"])
def test_a_newer_format_is_refused_untouched(run, command, capsys):
    run()
    shard = min(Path("out/store").glob("run-*"))
    shard.write_bytes(shard.read_bytes().replace(b'"format": %d' % FORMAT, b'"format": 99'))
    before = contents("out")
    assert (run(seeds=3) if command == "run" else main([command, "out"])) == 2
    assert f"{shard.name} has format 99" in capsys.readouterr().err
    assert contents("out") == before


def test_a_job_stored_twice_counts_once(run):
    run()
    clean = rows()
    with Store(Path("out"), "run").writing() as store:
        store.add(list(store.records().values()))
    assert run() == 0
    assert rows() == clean


def test_a_store_of_format_1_opens_whole(tmp_path):
    folder = shutil.copytree(FORMAT_1, tmp_path / "old")
    (folder / "results.csv").unlink()
    assert main(["report", str(folder)]) == 0
    for old, new in zip(rows(FORMAT_1), rows(folder), strict=True):
        assert old.items() <= new.items()
    study = load_study([folder], "run")
    assert [
        len(curves["objective"]) for curves in study.curves([r["key"] for r in study.records]).values()
    ] == [3] * 4
    assert load_study([folder], "theory").counts() == (1, 0, 0)


def test_running_into_a_store_of_format_1_finds_nothing_to_do(tmp_path, capsys):
    folder = shutil.copytree(FORMAT_1, tmp_path / "old")
    flags = [
        "--K",
        "2",
        "--n",
        "50",
        "--method",
        "cl-abs,likelihood",
        "--seeds",
        "2",
        "--epochs",
        "3",
        "--width",
        "8",
        "--select",
        "caught",
        "--out",
    ]
    assert main(["run", *flags, str(folder)]) == 0
    assert "nothing to do" in capsys.readouterr().err
    for old, new in zip(rows(FORMAT_1), rows(folder), strict=True):
        assert old.items() <= new.items()
        assert [new[axis] for axis in ("evasive", "careless", "told", "spread", "skew")] == [
            "0",
            "0",
            "yes",
            "0",
            "1",
        ]
    config = load_study([folder], "theory").plans[0].config
    flags = [word for name in ("K", "L", "n") for word in (f"--{name}", str(config[name][0]))]
    assert main(["theory", *flags, "--repeats", str(config["repeats"]), "--out", str(folder)]) == 0
    assert "0 of 1 grid points are already stored" in capsys.readouterr().err


def test_a_run_says_how_to_reuse_cells_selected_by_the_earlier_default(run, capsys):
    run(select="caught")
    kept = stored_keys()
    run(select="answers", seeds=1)
    run(select="caught")
    assert "--select caught" not in capsys.readouterr().err
    run()
    assert "--select caught reuses them" in capsys.readouterr().err
    assert set(kept) < set(stored_keys())


def test_checkpoints_of_format_1_are_resumed(run, monkeypatch):
    def step(training, *arguments):
        steps.append(training.steps_done)
        real_step(training, *arguments)

    steps, real_step = [], Training._step
    monkeypatch.setattr(Training, "_step", step)
    stored = rows(shutil.copytree(CHECKPOINT_1, "old"))
    # The method `cllbench` has changed, and so has its cell's key. Its checkpoint is kept, but is of no use.
    expected = [row for row in stored if row["method"] != "cllbench"]
    flags = {"K": 2, "L": 1, "n": 50, "seeds": 1, "epochs": 4, "width": 4, "batch_size": 20}
    methods = ",".join(row["method"] for row in expected)
    assert run(method=methods, plugin="old/remember.py", select="caught", out="old", **flags) == 0
    assert steps == [7, 8, 9, 10, 11] * 2
    [kept] = Path("old/store/checkpoints").glob("*.npz")
    assert len(checkpoint.saved_cells(kept)) == 1
    for old, new in zip(expected, rows("old"), strict=True):
        assert float(new["test_risk"]) == pytest.approx(float(old["test_risk"]), rel=1e-4)
