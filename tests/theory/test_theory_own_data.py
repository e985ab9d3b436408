"""`theory` and `bounds` read data as `run` does."""

import numpy as np
import pandas as pd
import pytest

from cllbench.cli import main
from cllbench.data.datasets import sources
from cllbench.data.datasets.splits import Task
from cllbench.data.tables.options import Reading
from theory.nets.experiment import NetExperiment


@pytest.fixture
def notes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    y = np.arange(90) % 3
    texts = [f"{('carte volée', 'taux du prêt', 'salaire')[k]} {row % 5}" for row, k in enumerate(y)]
    pd.DataFrame({"note": texts, "label": y}).to_csv("notes.csv", index=False, encoding="cp1252")
    return Reading(text="note", encoding="cp1252")


def test_theory_measures_a_population_of_texts(notes, monkeypatch, capsys):
    monkeypatch.setattr("theory.report.outline.theory_sections", lambda *_: [])  # drawing is slow
    flags = "--data notes.csv --text note --encoding cp1252 --L 1 --n 1e4 --repeats 2 --out o"
    assert main(["theory", *flags.split()]) == 0
    rows = pd.read_csv("o/theory.csv")
    assert set(rows["encoder"]) == {"tfidf"} and set(rows["population_rows"]) == {90}
    assert "read as text (tfidf): 'note'" in capsys.readouterr().err


def test_a_prior_sees_no_text_that_a_bound_counts(notes, monkeypatch):
    source, fitted = sources.open_source("notes.csv", None, notes), []
    split, fit = source.split(Task(2, "2"), 40, 0), sources.Tfidf.fit
    monkeypatch.setattr(sources.Tfidf, "fit", lambda counts: fitted.append(counts.shape[0]) or fit(counts))
    NetExperiment({"hash": source}, "cpu")._prepare("hash", "2", 2, 40, 0)
    assert fitted[-1] == len(split.validation.y) != 40
