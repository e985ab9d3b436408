"""A real scheduler and real workers, on loopback."""

import asyncio
import os
import signal
import socket
from collections import deque
from pathlib import Path

import dask
import psutil
import pytest
import torch
from distributed import Client

import cllbench
from cllbench.grid import cluster
from cllbench.grid.config import RunConfig
from cllbench.methods.plugins import PluginFile, run_plugins
from tests.grid.running import HELD, held_worker, rows, start, stored_keys
from tests.grid.test_plugins import plugin


@pytest.fixture(autouse=True)
def _one_thread(monkeypatch):
    before = torch.get_num_threads()
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def test_local_workers_listen_on_loopback_and_survive_a_kill(run):
    Path("held.py").write_text(HELD)
    flags = {"plugin": "held.py", "method": "held,cl-abs"}
    run(out="clean", **flags)
    Path("hold").touch()
    with start(workers=2, **flags) as process:
        try:
            busy = held_worker(process)
            family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
            listening = {c.laddr.ip for p in family for c in p.net_connections() if c.status == "LISTEN"}
            os.kill(busy, signal.SIGKILL)
            Path("hold").unlink()
            errors = process.communicate(timeout=120)[1]
        finally:
            process.kill()
    assert listening == {"127.0.0.1"}
    assert (process.returncode, "Traceback" in errors) == (0, False), errors
    assert rows() == rows("clean")
    assert len(stored_keys()) == 8


def test_a_user_s_scheduler_needs_no_shared_disk_and_is_left_as_found(run, tmp_path, monkeypatch):
    Path("table.csv").write_text("x,y\n" + "".join(f"{i % 4 + i / 999},{i % 4}\n" for i in range(200)))
    Path("held.py").write_text(HELD)
    flags = {"data": "table.csv", "label": "y", "plugin": "held.py", "method": "held,exp"}
    run(out="clean", **flags)
    with cluster._local_cluster(1) as local, Client(local, set_as_default=False) as client:
        elsewhere = tmp_path / "elsewhere"
        elsewhere.mkdir()
        client.run(os.chdir, elsewhere)
        # An earlier command's plug-in may have taken the name of a built-in method.
        client.run(run_plugins, [PluginFile("earlier.py", HELD.replace('"held"', '"exp"').encode())])
        assert run(scheduler=local.scheduler_address, **flags) == 0
        assert run(scheduler=local.scheduler_address, out="bad", **flags | {"device": "cuda:99"}) == 2
        (plugins,) = client.run(lambda dask_worker: list(dask_worker.plugins)).values()
    assert not [name for name in plugins if "cllbench" in name]
    assert not list(elsewhere.iterdir())
    assert rows() == rows("clean")


@pytest.mark.parametrize("listens", [False, True], ids=["closed", "silent"])
def test_a_scheduler_that_cannot_be_reached_is_named(run, listens, monkeypatch, capsys):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.5)
    with socket.socket() as own:
        own.bind(("127.0.0.1", 0))
        if listens:
            own.listen()
        address = f"tcp://127.0.0.1:{own.getsockname()[1]}"
        assert run(scheduler=address) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert f"cannot reach the scheduler at {address}" in line


@pytest.mark.parametrize(
    ("device", "workers", "expected"),
    [
        ("auto", 4, ["cuda:0", "cuda:1"]),
        ("cuda", 1, ["cuda:0"]),
        ("cuda:1", 2, ["cuda:1"]),
        ("cpu", 2, ["cpu"] * 2),
    ],
)
def test_each_gpu_gets_one_worker(device, workers, expected, monkeypatch):
    for name, value in {
        "is_available": True,
        "get_arch_list": [],
        "get_device_capability": (9, 0),
        "device_count": 2,
        "current_device": 0,
    }.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, value=value: value)
    assert cluster.local_devices(RunConfig(device=device, workers=workers)) == expected


def test_a_job_that_kills_its_workers_spares_its_neighbours(run):
    """The only worker holds both jobs when it dies."""
    with dask.config.set({"distributed.scheduler.allowed-failures": 0}):
        assert run(plugin=plugin("os._exit(3)", before="import os"), method="mine,cl", workers=1) == 1
    statuses = {(row["method"], row["status"]) for row in rows()}
    assert statuses == {("cl", "ok"), ("mine", "failed: each worker that ran it died")}


def test_the_command_says_when_no_worker_remains_and_goes_on_with_the_next(run, monkeypatch):
    monkeypatch.setattr(cluster, "_POLL_SECONDS", 0.05)
    real_run, said = cluster.Cluster.run, []
    with cluster._local_cluster(1) as local:

        def expire_first(self, *arguments):
            local.sync(local.workers[0].close)
            return real_run(self, *arguments)

        def replace_worker(text):
            said.append(text)
            local.scale(2)

        monkeypatch.setattr(cluster.Cluster, "run", expire_first)
        monkeypatch.setattr(cluster, "say", replace_worker)
        assert run(scheduler=local.scheduler_address) == 0
    assert [text.partition(";")[0] for text in said] == ["no worker remains"]


def test_a_scheduler_serves_an_event_loop_and_cuts_stacks_for_workers_to_come(run, monkeypatch):
    async def as_in_a_notebook():
        return run(scheduler=local.scheduler_address, seeds=8)

    def keep_jobs(self, jobs, progress):
        planned.extend(jobs)
        return real_run(self, jobs, progress)

    planned, epochs, real_run = [], [], cluster.Cluster.run
    monkeypatch.setattr(cluster.Cluster, "run", keep_jobs)
    cllbench.register_callback(lambda settings, epoch, scores: epochs.append(epoch))
    with cluster._local_cluster(1) as local:
        assert asyncio.run(as_in_a_notebook()) == 0
    assert len(planned) == 8 and epochs.count(3) == 2 * len(rows())
    for workers, expected in ((3, 8), (20, 20), (100, 32)):
        cluster.halve_until(waiting := deque(planned), workers)
        assert len(waiting) == expected
        assert sorted(cell["key"] for job in waiting for cell in job.cells) == sorted(stored_keys())
