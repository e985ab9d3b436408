import io
import sys
import threading

from cllbench import messages
from cllbench.cli import main


def test_a_log_sees_progress_before_the_end(monkeypatch):
    written = threading.Event()

    class Log(io.StringIO):
        def flush(self):
            if "training: 25.0% after" in self.getvalue():
                written.set()

    monkeypatch.setattr(sys, "stderr", Log())
    monkeypatch.setattr(messages, "_SECONDS_BETWEEN_LINES", 0.01)
    with messages.progress_bar() as bar:
        bar.add_task("training", total=4, completed=1)
        assert written.wait(60)


def test_a_dry_run_spells_out_what_stdout_cannot_encode(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.csv").write_text("x,label\n" + "1,a\n2,猫\n" * 10, "utf-8")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(printed := io.BytesIO(), "cp1252"))
    assert main(["run", "--data", "t.csv", "--method", "cl", "--seeds", "1", "--dry-run"]) == 0
    assert rb"\u732b" in printed.getvalue()
    assert "t: 20 rows, 2 classes, 1 feature; sensitive:" in capsys.readouterr().err
