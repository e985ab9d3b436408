"""Everything stacks, a cell's result does not depend on its stack, and no split goes unreported."""

import os
import signal
from pathlib import Path

import pytest
import torch

from cllbench.grid import processes
from tests.grid.running import HELD, held_worker, rows, start
from tests.grid.test_plugins import RISK, plugin


@pytest.fixture
def cores():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.mark.parametrize("model", ["linear", "mlp"])
@pytest.mark.parametrize("method", ["cl-abs", "likelihood", "proden", "cllbench", "mine"])
def test_seeds_and_sizes_share_one_stack_and_score_as_alone(run, method, model, cores, capsys):
    cores(1)
    body = f"assert type(batch.L) is int; return {RISK} + outputs.softmax(1).log().mean().square() / batch.L"
    flags = {"plugin": plugin(body), "method": method, "model": model, "batch_size": 37}
    assert run(seeds=3, **flags) == 0
    said = capsys.readouterr().err
    assert "6 cells in 1 stack " in said
    assert "note:" not in said
    run(out="alone", L=2, seeds=1, first_seed=2, **flags)
    assert rows("alone") == [row for row in rows() if (row["L"], row["seed"]) == ("2", "2")]


@pytest.mark.parametrize(
    ("term", "cause"),
    [("torch.rand(())", "it draws random numbers"), ("outputs.sum().item() * 0", "vmap cannot batch it")],
)
def test_a_loss_that_cannot_stack_runs_alone_and_the_command_says_why(run, term, cause, capsys):
    flags = {"plugin": plugin(f"return {RISK} * (1 + {term})"), "method": "mine"}
    assert run(**flags) == 0
    assert capsys.readouterr().err.count(f"note: mine trains one cell at a time, as {cause}") == 1
    run(out="alone", L=2, seeds=1, first_seed=1, **flags)
    assert rows("alone") == [row for row in rows() if (row["L"], row["seed"]) == ("2", "1")]


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_small_stacks_are_spread_over_the_cores_with_the_same_results(run, start_method, cores, monkeypatch):
    monkeypatch.setattr(processes, "START_METHOD", start_method)
    monkeypatch.setattr(processes, "_LEAST_WORK_TO_SPAWN", 0)
    flags = {
        "plugin": plugin(f"open(f'{{os.getpid()}}.pid', 'w').close(); return {RISK}", before="import os")
    }
    for count in (2, 1):
        cores(count)
        assert run(out=count, method="mine", **flags) == 0
        assert len(list(Path().glob("*.pid"))) == (2 if count == 2 else 3)
    assert rows("2") == rows("1")


def test_a_job_that_kills_its_process_spares_the_others(run, cores):
    cores(2)
    assert run(plugin=plugin("os._exit(3)", before="import os"), method="mine,cl") == 1
    statuses = {(row["method"], row["status"]) for row in rows()}
    assert statuses == {("cl", "ok"), ("mine", "failed: its process died twice, with status 3")}


@pytest.mark.parametrize("flags", [{}, {"workers": 2}], ids=["processes", "dask"])
def test_ctrl_c_to_the_whole_group_prints_no_traceback(run, flags, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    Path("held.py").write_text(HELD)
    Path("hold").touch()
    with start(prelude="import os; os.setsid()", plugin="held.py", method="held", **flags) as process:
        try:
            held_worker(process)
            os.killpg(process.pid, signal.SIGINT)
            errors = process.communicate(timeout=120)[1]
        finally:
            Path("hold").unlink()
            process.kill()
    assert (process.returncode, "Traceback" in errors) == (130, False), errors


def test_a_broken_device_stops_the_command_and_the_next_trains_the_rest(run, cores, monkeypatch, capsys):
    cores(1)
    flags = {"plugin": plugin("raise RuntimeError('device-side assert')"), "method": "mine,cl"}
    monkeypatch.setattr("cllbench.grid.worker.is_broken", lambda device: True)
    assert run(**flags) == 1
    assert "stopping, as the GPU no longer answers" in capsys.readouterr().err
    assert "cl" not in {row["method"] for row in rows() if row["status"] == "ok"}
    assert run(**flags) == 1
    assert [row["status"] for row in rows() if row["method"] == "cl"] == ["ok"] * 4
