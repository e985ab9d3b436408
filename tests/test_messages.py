import io
import sys
import threading

from cllbench import messages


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
