"""The asv suite's cases under pytest-benchmark. The tests run each once; --benchmark-enable times them."""

import inspect
from importlib import import_module
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch

from bench.suite import training
from bench.suite.measuring import peak_bytes


def cases(prefix):
    for path in sorted((Path(__file__).parent / "suite").glob("[a-z]*.py")):
        for name, suite in inspect.getmembers(import_module(f"bench.suite.{path.stem}"), inspect.isclass):
            for method in (method for method in vars(suite) if method.startswith(prefix)):
                for values in product(*suite.params):
                    yield pytest.param(suite, method, values, id="-".join(map(str, [name, *values])))


def prepared(suite, method, values):
    instance = suite()
    if hasattr(instance, "setup"):
        instance.setup(*values)
    return getattr(instance, method)


@pytest.mark.parametrize(("suite", "method", "values"), list(cases("time_")))
def test_time(suite, method, values, benchmark):
    benchmark.group = suite.__name__
    benchmark(prepared(suite, method, values), *values)


@pytest.mark.parametrize(("suite", "method", "values"), list(cases("track_training_time")))
def test_training_time(suite, method, values, monkeypatch):
    monkeypatch.setattr(training, "_GRID_REPEATS", 1)
    assert prepared(suite, method, values)(*values) > 0


def test_operator_calls_leave_out_what_happens_once():
    """Every epoch makes the same calls, so anything else would show as a fraction."""
    calls = prepared(training.Seeds, "track_operator_calls", ("cl", "cpu"))("cl", "cpu")
    assert calls > 0 and calls.is_integer()


def test_a_case_skips_on_a_release_without_its_name(monkeypatch):
    monkeypatch.setattr("cllbench.__all__", ["conceal"])
    with pytest.raises(NotImplementedError, match="has no cllbench"):
        training.Stack().setup("linear", "cpu")


@pytest.mark.parametrize(("suite", "method", "values"), list(cases("track_peak_memory")))
def test_peak_memory_covers_the_gradient(suite, method, values):
    rows, outputs, *_ = values
    assert prepared(suite, method, values)(*values) >= 4 * rows * outputs


def test_peak_bytes_counts_what_is_held_at_once():
    def work():
        kept = torch.empty(1_000_000, dtype=torch.uint8)
        for size in (3_000_000, 2_000_000):
            torch.empty(size, dtype=torch.uint8)
        return kept

    assert 4_000_000 <= peak_bytes(work, "cpu") < 4_010_000
    assert 8_000_000 <= peak_bytes(lambda: np.empty(1_000_000), "cpu") < 8_010_000
