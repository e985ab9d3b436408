"""The command's report comes from a second process, whose faults the first must tell."""

import sys
from pathlib import Path

import psutil
import pytest
from running import HELD, held_worker, start

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only there is the report forked")


def test_an_error_in_the_report_reaches_the_user(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("out").mkdir()
    Path("out/figures").touch()
    process = start()
    said = process.communicate(timeout=120)[1]
    assert process.returncode == 2 and "Traceback" not in said
    assert said.splitlines()[-1].startswith("error: ") and "figures" in said.splitlines()[-1]
    assert Path("out/results.csv").is_file()


@pytest.mark.parametrize("killed", ["command", "reporter"])
def test_neither_process_waits_for_one_that_was_killed(tmp_path, monkeypatch, killed):
    monkeypatch.chdir(tmp_path)
    Path("held.py").write_text(HELD)
    Path("hold").touch()
    process = start(method="held", plugin="held.py", L=1, seeds=1)
    held_worker(process)
    (reporter,) = psutil.Process(process.pid).children()
    (process if killed == "command" else reporter).kill()
    Path("hold").unlink()
    # This returns only once every process that shares the command's stderr has ended.
    said = process.communicate(timeout=120)[1]
    assert ("The results are kept: cllbench report out" in said) == (killed == "reporter")
