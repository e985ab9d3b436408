"""A table as Markdown and as LaTeX. Every cell stays text in both."""

import re
import unicodedata
from collections.abc import Callable, Sequence

from cllbench.messages import one_line
from cllbench.report.blocks import TableBlock

_GREEK = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau varphi "
    "chi psi omega Delta Sigma Pi"
)
_MATHS = (
    dict(zip("αβγδεζηθικλμνξπρστφχψωΔΣΠ", (f"\\{name}" for name in _GREEK.split()), strict=True))
    | {raised: f"^{{{plain}}}" for raised, plain in zip("⁰¹²³⁴⁵⁶⁷⁸⁹⁻ʷ", "0123456789-w", strict=True)}
    | {lowered: f"_{plain}" for lowered, plain in zip("₀₁₂₃₄₅₆₇₈₉", "0123456789", strict=True)}
    | {"±": r"\pm", "×": r"\times", "≤": r"\leq", "≥": r"\geq", "≈": r"\approx", "≠": r"\neq", "−": "-"}
    | {"∞": r"\infty", "√": r"\surd", "·": r"\cdot", "→": r"\to", "‖": r"\|", "ℓ": r"\ell", "′": "'"}
    | {"÷": r"\div", "∝": r"\propto", "•": r"\bullet", "◦": r"\circ"}
    | {"<": "<", ">": ">", "|": "|", "\\": r"\backslash", "{": r"\{", "}": r"\}", "~": r"\sim"}
)
# The default font encoding prints other glyphs for < > | and ", and reads [ or * after \\ as an option.
_LATEX = (
    {char: f"${command}$" for char, command in _MATHS.items()}
    | {char: f"\\{char}" for char in "&%$#_"}
    | {char: f"{{{char}}}" for char in "[]*"}
    | {"^": r"\^{}", "`": r"\`{}", '"': r"\texttt{\char34}", "–": "--", "—": "---", "…": r"\ldots{}"}
    | {"‘": "`", "’": "'", "“": "``", "”": "''", "ß": r"\ss{}", "ø": r"\o{}", "æ": r"\ae{}", "ł": r"\l{}"}
)
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0304\u0308\u030a\u030c\u0327", "`'^~=\"rvc", strict=True))
# Wide, tall pages, so that no table is cut off.
_DOCUMENT = r"""\documentclass{article}
\usepackage{booktabs,graphicx}
\paperwidth=13in \paperheight=13in \pdfpagewidth=13in \pdfpageheight=13in
\textwidth=11in \textheight=11in \oddsidemargin=0pt \topmargin=-0.5in
\begin{document}
%s\null
\end{document}
"""


def markdown(table: TableBlock) -> str:
    lines = [
        [_markdown_text(" ".join(heading)) for heading in table.headings()],
        ["--:" if numeric else ":--" for numeric in table.numeric()],
        *_body(table, _markdown_text, "**{}**"),
    ]
    rows = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    return f"{_markdown_text(one_line(table.caption))}\n\n{rows}"


def latex(table: TableBlock) -> str:
    """Return a `table` that needs only booktabs. With graphicx, a wide one shrinks to the line."""
    alignments = ["r" if numeric else "l" for numeric in table.numeric()]
    headings = map(_latex_heading, table.headings(), alignments)
    lines = [
        r"\begin{table}[htbp]",
        r"\centering\footnotesize\setlength{\tabcolsep}{5pt}",
        rf"\caption{{{latex_text(one_line(table.caption))}}}",
        rf"\label{{tab:{table.name}}}\smallskip",
        r"\providecommand{\resizebox}[3]{#3}%",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{''.join(alignments)}}}",
        r"\toprule",
        " & ".join(headings) + r" \\",
        r"\midrule",
        *(" & ".join(row) + r" \\" for row in _body(table, latex_text, r"\textbf{{{}}}")),
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def latex_document(tables: Sequence[TableBlock]) -> str:
    return _DOCUMENT % "\\clearpage\n".join(map(latex, tables))


def latex_text(text: str) -> str:
    """Spell `text` in ASCII for pdflatex. A character that it has no glyph for becomes [U+732B]."""
    pieces: list[str] = []
    for char in text:
        base, *marks = list(unicodedata.normalize("NFD", char))
        if char in _LATEX or char.isascii():
            pieces.append(_LATEX.get(char, char))
        elif char in _ACCENTS and pieces:
            pieces[-1] = f"\\{_ACCENTS[char]}{{{pieces[-1]}}}"
        elif base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
            pieces.append(f"\\{_ACCENTS[marks[0]]}{{{base}}}")
        else:
            pieces.append(f"{{[U+{ord(char):04X}]}}")
    for index, char in enumerate(pieces):
        if char == "-":
            pieces[index] = _latex_hyphen(pieces, index)
    return "".join(pieces)


def _latex_hyphen(pieces: list[str], index: int) -> str:
    before, after = pieces[index - 1] if index else " ", "".join(pieces[index + 1 : index + 2])
    if before == " " and after.isdigit():
        return "$-$"
    return "-{}" if after == "-" else "-"  # two hyphens would join into a dash


def _latex_heading(lines: list[str], alignment: str) -> str:
    stacked = r"\\".join(map(latex_text, lines))
    if len(lines) == 1:
        return stacked
    return rf"\begin{{tabular}}[b]{{@{{}}{alignment}@{{}}}}{stacked}\end{{tabular}}"


def _markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_{}\[\]<>|$&~#]", r"\\\g<0>", text)


def _body(table: TableBlock, escape: Callable[[str], str], bold: str) -> list[list[str]]:
    return [
        [(bold if (i, j) in table.bold else "{}").format(escape(cell)) for j, cell in enumerate(row)]
        for i, row in enumerate(table.rows())
    ]
