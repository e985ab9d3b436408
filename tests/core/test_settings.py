"""A bad value is blamed on the config or the flag that gave it."""

from pathlib import Path

import pytest

from cllbench.errors import InputError
from cllbench.grid.experiment import run_settings


@pytest.mark.parametrize(
    ("config", "flags", "start"),
    [
        ("batch-size = 0", {}, "study.toml: batch-size: must be"),
        ("[run]\nl = 0", {"seeds": 1}, "study.toml: L: input should be"),
        ("batch-size = 8", {"batch_size": 0}, "--batch-size: must be"),
        ("L = 1", {"l": 0}, "--L: input should be"),
        (None, {"l": 0}, "--L: input should be"),
        (None, {"batch-size": 0}, "--batch-size: must be"),
        ("seeds = 1e7", {}, "too many cells (--seeds)"),
    ],
)
def test_a_bad_value_names_its_origin(config, flags, start, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("study.toml").write_text(config or "")
    with pytest.raises(InputError) as caught:
        run_settings(config and "study.toml", flags)
    assert str(caught.value).startswith(start)


@pytest.mark.parametrize("written", ['["a.csv", "b,c.csv"]', '"a.csv, d.csv"', '"b,c.csv"'])
def test_a_config_finds_each_file_beside_it(written, tmp_path):
    for name in ("a.csv", "b,c.csv", "d.csv"):
        (tmp_path / name).touch()
    (tmp_path / "study.toml").write_text(f"data = {written}")
    found = run_settings(str(tmp_path / "study.toml"), {}).data
    assert len(found) == written.count(".csv")
    assert all(Path(name).is_file() for name in found)


def test_only_a_path_may_hold_a_comma(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("cl,likelihood").mkdir()
    settings = run_settings(None, {"method": "cl,likelihood", "data": "cl,likelihood"})
    assert (settings.method, settings.data) == (("cl", "likelihood"), ("cl,likelihood",))
