"""Users' names stay text in every format."""

import csv
import io
import re
import shutil
import subprocess
from contextlib import redirect_stderr, redirect_stdout
from html.parser import HTMLParser

import matplotlib
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from made_up import grid, store_cells
from markdown_it import MarkdownIt
from rich.cells import cell_len

from cllbench.cli import main
from cllbench.data.tables import writer
from cllbench.report.blocks import TableBlock
from cllbench.report.markup import latex_text, markdown
from cllbench.report.style import column_figure, legend_below, paper_style, wrapped
from cllbench.report.terminal import terminal_text

NAMES = ["<b>", "=1+1", "a_$b^{", "猫", '"><script>x</script>', r"\input{x}%#&~", "_a|b*c*", "$a$ [b](c) `d`"]
CONTROL = "red\x1b[31m\r\n\u202e"
NOT_UTF8 = "caf\udce9.csv"


class Markup(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.texts, self.links = set(), [], []
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """A report with every name in every place, and all that it printed."""
    folder, everything = tmp_path_factory.mktemp("names"), " ".join([*NAMES, CONTROL, NOT_UTF8])
    cells = grid(data=everything, sensitive=NAMES[1], method=[*NAMES, CONTROL], seed=range(2))
    cells += grid(data=NOT_UTF8, model=NAMES[0], method=NAMES[0], status=everything)
    skipped = [{"data": everything, "K": 2, "L": 3, "reason": everything}]
    store_cells(folder, cells, skipped=skipped, config={"label": everything, NAMES[0]: NAMES})
    with redirect_stdout(printed := io.StringIO()), redirect_stderr(printed):
        assert main(["report", str(folder)]) == 0
        assert main(["status", str(folder)]) == 0
    return folder, printed.getvalue()


def test_html(report):
    page = Markup((report[0] / "report.html").read_text("utf-8"))
    assert set(NAMES) <= set(page.texts)
    assert not page.tags & {"b", "script", "link"}
    assert {link[:5] for link in page.links} == {"#sect", "data:"}


def test_terminal(report):
    printed = report[1]
    assert all(f"\n{name}  " in printed for name in NAMES)
    assert printed.replace("\n", "").isprintable()
    assert "warning" not in printed


def test_csv(report):
    with (report[0] / "results.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert {writer.unguarded(row["method"]) for row in rows} == {*NAMES, CONTROL}
    assert not [cell for row in rows for cell in row.values() if cell.startswith(("=", "@", "+"))]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(report, tmp_path):
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", report[0] / "tables" / "all.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    if "booktabs.sty' not found" in done.stdout:
        pytest.skip("needs booktabs")
    assert done.returncode == 0, done.stdout[-2000:]


@pytest.mark.parametrize(
    ("plain", "latex"),
    [
        ("<b>", "$<$b$>$"),
        ("a_$b^{", r"a\_\$b\^{}$\{$"),
        (r"\input{x}%#&~", r"$\backslash$input$\{$x$\}$\%\#\&$\sim$"),
        ("猫 é", r"{[U+732B]} \'{e}"),
        ("[1] --x", "{[}1{]} -{}-x"),
        ("-1.5 ± 2", r"$-$1.5 $\pm$ 2"),
    ],
)
def test_latex_text(plain, latex):
    assert latex_text(plain) == latex


def test_markdown_renders_each_name_literally():
    table = TableBlock("t", f"On {' '.join(NAMES)}", pd.DataFrame([NAMES], columns=NAMES))
    page = Markup(MarkdownIt().enable(["table", "strikethrough"]).render(markdown(table)))
    assert [piece for piece in page.texts if piece.strip()] == [table.caption, *NAMES, *NAMES]
    assert page.tags == {"p", "table", "thead", "tbody", "tr", "th", "td"}


@pytest.mark.filterwarnings("error")  # such as a missing glyph
def test_figures_draw_each_name_literally():
    with paper_style(), matplotlib.rc_context({"svg.fonttype": "none"}):
        figure, axes = column_figure()
        for name in NAMES:
            axes.plot([0, 1], label=wrapped(name))
        legend_below(figure)
        figure.savefig(svg := io.StringIO(), format="svg")
    drawn = {piece.strip() for piece in Markup(svg.getvalue()).texts}
    assert {name.replace("猫", "[U+732B]") for name in NAMES} <= drawn


def test_a_narrow_terminal_repeats_the_names_and_keeps_wide_characters_aligned():
    cells = pd.DataFrame(
        [["猫猫", *"123456"], ["dog", *"654321"]], columns=["Method", *(c * 8 for c in "abcdef")]
    )
    lines = terminal_text(TableBlock("t", "Caption.", cells), 40).splitlines()[2:]
    assert {cell_len(line) for line in lines if line} == {36}
    assert re.findall(r"\d", "".join(line for line in lines if line.startswith("猫猫"))) == list("123456")


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.text("'=+-@ \t\r\n\",;1.ea猫"), min_size=1, max_size=5))
def test_csv_text_is_read_back_exactly_and_holds_no_formula(cells):
    written = writer.csv_text(pd.DataFrame({"=name": cells}))
    read = [cell for (cell,) in csv.reader(io.StringIO(written, newline=""))]
    assert [writer.unguarded(cell) for cell in read] == ["=name", *cells]
    for cell in read:
        if cell.lstrip().startswith(("=", "+", "-", "@")):
            float(cell)


def test_csv_text_keeps_every_digit():
    frame = pd.DataFrame({"epoch": [3, None, 10**15], "risk": [0.1 + 0.2, -1e-300, None]})
    assert writer.csv_text(frame) == "epoch,risk\n3,0.30000000000000004\n,-1e-300\n1000000000000000,\n"
