"""A bad value is blamed on the config or the flag that gave it."""

from pathlib import Path

import pytest

from cllbench.errors import InputError
from cllbench.experiments import run_settings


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
