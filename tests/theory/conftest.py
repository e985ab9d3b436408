import pytest

from cllbench.document import page
from cllbench.document.style import paper_style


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
