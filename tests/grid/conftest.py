import pytest

from cllbench.cli import main
from cllbench.data.datasets import catalogue
from cllbench.methods.plugins import CALLBACKS
from cllbench.methods.registry import METHODS
from cllbench.models.registry import MODELS
from tests.grid.running import SMALL, words


@pytest.fixture(autouse=True)
def _registries_as_found():
    saved = [(registry, dict(registry)) for registry in (METHODS, MODELS, CALLBACKS, catalogue._registered)]
    yield
    for registry, content in saved:
        registry.clear()
        registry.update(content)


@pytest.fixture
def run(tmp_path, monkeypatch):
    """`cllbench run` on a small grid, without the report's figures. Returns the exit status."""
    monkeypatch.setattr("cllbench.report.page.report_files", lambda title, sections: {})
    monkeypatch.chdir(tmp_path)
    return lambda *extra, **flags: main(["run", *words({"out": "out"} | SMALL | flags), *extra])
