import shlex

import pytest

from cllbench.cli import main


class Command:
    """Runs `cllbench` in an empty folder."""

    def __init__(self, capsys):
        self._capsys = capsys

    def ok(self, line):
        status, output = main(shlex.split(line)), self._capsys.readouterr()
        assert status == 0, output.err
        return output

    def error(self, line):
        status, output = main(shlex.split(line)), self._capsys.readouterr()
        last = output.err.splitlines()[-1]
        assert (status, output.out, last[:7]) == (2, "", "error: ")
        return last


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return Command(capsys)
