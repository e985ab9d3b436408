import numpy as np
import pandas as pd
import pytest

from tests.media.samples import FILLERS, TOPICS


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CLLBENCH_CACHE", str(tmp_path / "cache"))
    return tmp_path


@pytest.fixture
def notes(folder):
    generator, labels = np.random.default_rng(0), list(TOPICS) * 30
    words = [[*generator.choice(FILLERS, 3), *generator.choice(TOPICS[name].split(), 2)] for name in labels]
    frame = pd.DataFrame({"note": map(" ".join, words), "label": labels})
    frame.to_csv("notes.csv", index=False)
    return frame
