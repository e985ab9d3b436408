import pytest

from cllbench.report import page
from cllbench.report.style import paper_style
from theory.bounds import suprema
from theory.classes import complexity, mlp
from theory.classes.ascent import Schedule
from theory.measure import identities


@pytest.fixture
def few_draws(monkeypatch):
    """For tests that need only that the figures are stored and shown."""
    for module, name in ((identities, "SAMPLES"), (complexity, "DRAWS"), (suprema, "DRAWS")):
        monkeypatch.setattr(module, name, 4)
    monkeypatch.setattr(suprema, "TAIL_DRAWS", 0.2)
    for name in ("_SEARCH", "_POLISH", "_FIT"):
        monkeypatch.setattr(mlp, name, Schedule(steps=8, first=0.3))


@pytest.fixture
def unstamped(monkeypatch):
    """Spares each command its calls to git and its search for versions."""
    monkeypatch.setattr("cllbench.study.planning.provenance", lambda hardware: {"hardware": hardware})


@pytest.fixture
def sketched(monkeypatch):
    """Each figure is built and its text is set, once. Laying it out and saving it twice is tested apart."""

    def picture(block):
        with paper_style():
            figure = block.draw()
            figure.set_layout_engine(None)
            figure.draw_without_rendering()
        return page._Picture(b"", b"", 1)

    monkeypatch.setattr(page, "_picture", picture)
