"""A rerun with nothing to do is answered from its receipt, but only while nothing has changed."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from cllbench.grid.config import RunConfig
from cllbench.grid.receipt import CommandOutput, Receipt
from tests.grid.running import SMALL, words

SAID = CommandOutput(["nothing to do"], "a summary")


def test_a_rerun_says_the_same_without_loading_torch(tmp_path):
    program = "import sys, cllbench.cli; cllbench.cli.main(); sys.exit(7 if 'torch' in sys.modules else 0)"
    flags = words(SMALL | {"L": "1,4", "seeds": 1, "out": tmp_path})
    first, second = (
        subprocess.run([sys.executable, "-c", program, "run", *flags], capture_output=True, text=True)
        for _ in range(2)
    )
    assert (first.returncode, second.returncode) == (7, 0)
    assert second.stdout == first.stdout != ""
    skipped, *_, report = first.stderr.splitlines()
    assert second.stderr.splitlines() == [skipped, "nothing to do: all 2 cells are stored", report]


@pytest.fixture
def receipt(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("table.csv", "out/report.html", "out/store/run.plan", "out/figures/a.png", "tree/a/b.png"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("one")

    def make(**settings):
        with monkeypatch.context() as patch:
            patch.delitem(sys.modules, "torch")
            return Receipt(RunConfig(**{"data": "table.csv"} | settings), Path("out"))

    make().keep(SAID)
    assert make().earlier() == SAID
    return make


@pytest.mark.parametrize("name", ["table.csv", "out/report.html", "out/store/run.plan", "out/figures/a.png"])
def test_an_edit_is_noticed_even_with_its_size_and_time_kept(receipt, name):
    before = Path(name).stat()
    while Path(name).stat().st_ctime_ns == before.st_ctime_ns:
        Path(name).write_text("two")
    os.utime(name, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert receipt().earlier() is None


def test_other_settings_a_lost_figure_and_a_damaged_receipt_are_noticed(receipt):
    assert receipt(epochs=7).earlier() is None
    Path("out/figures/a.png").unlink()
    assert receipt().earlier() is None
    Path("out/.receipt.json").write_text("[")
    assert receipt().earlier() is None


@pytest.mark.parametrize("settings", [{"plugin": "mine.py"}, {"data": "tree"}], ids=str)
def test_what_cannot_be_watched_gets_no_receipt(receipt, settings):
    receipt(**settings).keep(SAID)
    assert receipt(**settings).earlier() is None
