"""From sections to files: report.html, figures/ and tables/."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import jinja2
from PIL import Image

from cllbench.messages import one_line, warn
from cllbench.report.blocks import PAGE, FigureBlock, Section, TableBlock
from cllbench.report.markup import latex, latex_document, markdown
from cllbench.report.style import column_figure, paper_style

_SCREEN_DPI = 132  # a figure of a paper's full width fills the page's column


@dataclass(frozen=True)
class _Picture:
    png: bytes
    pdf: bytes
    width: int  # on the page, in pixels

    @property
    def uri(self) -> str:
        return "data:image/png;base64," + base64.b64encode(self.png).decode()


def report_files(title: str, sections: Sequence[Section]) -> dict[str, str | bytes]:
    """Return each file's path inside the output folder, and its content."""
    blocks = [block for section in sections for block in section.blocks]
    tables = [block for block in blocks if isinstance(block, TableBlock)]
    files: dict[str, str | bytes] = {"tables/all.tex": latex_document(tables)}
    for table in tables:
        files |= {f"tables/{table.name}.md": markdown(table), f"tables/{table.name}.tex": latex(table)}

    pictures, undrawn = {}, {}
    for figure in (block for block in blocks if isinstance(block, FigureBlock)):
        try:
            pictures[figure.name] = picture = _picture(figure)
        except Exception as error:  # one figure must not cost a long study its whole report
            undrawn[figure.name] = f"{type(error).__name__}: {error}"
            warn(f"could not draw {figure.name}: {undrawn[figure.name]}")
        else:
            files |= {f"figures/{figure.name}.png": picture.png, f"figures/{figure.name}.pdf": picture.pdf}

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("cllbench.report", ""),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters["printable"] = one_line
    page = templates.get_template("page.html.jinja")
    return files | {PAGE: page.render(title=title, sections=sections, pictures=pictures, undrawn=undrawn)}


def load_renderers() -> None:
    """Draw an empty figure, so that the first real one need not wait for its fonts and backends."""
    _picture(FigureBlock("", "", lambda: column_figure(1)[0]))


def _picture(block: FigureBlock) -> _Picture:
    raw, png, pdf = io.BytesIO(), io.BytesIO(), io.BytesIO()
    with paper_style():
        figure = block.draw()
        # Laid out once, where each savefig would draw the whole figure an extra time to do it.
        if engine := figure.get_layout_engine():
            engine.execute(figure)
        figure.set_layout_engine(None)
        figure.savefig(raw, format="png", pil_kwargs={"compress_level": 0})
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    # A palette makes the file a third of the size, and is quicker to compress.
    with Image.open(raw) as image:
        palette = image.convert("RGB").quantize(256, Image.Quantize.FASTOCTREE)
        # Quantising averages the background with the faintest marks, which leaves it grey.
        corner, colours = 3 * cast(int, palette.getpixel((0, 0))), palette.getpalette() or []
        palette.putpalette([*colours[:corner], 255, 255, 255, *colours[corner + 3 :]])
        palette.save(png, format="png", dpi=image.info["dpi"])
    return _Picture(png.getvalue(), pdf.getvalue(), round(figure.get_figwidth() * _SCREEN_DPI))
