"""The examples in README.md and docs/ run, and their relative links lead somewhere.

A page's `python` and `sh` blocks run in order in an empty folder, and the `python` ones share their names.
A block whose first line is `# file: NAME` is saved, not run. `console` blocks are not run.
"""

import multiprocessing
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from cllbench.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def examples(page):
    """Each block to save or run: its line number, its language or "file", and its text."""
    fences = [token for token in tokens(page) if token.type == "fence"]
    blocks = [
        (f.map[0] + 1, "file" if f.content.startswith("# file: ") else f.info, f.content) for f in fences
    ]
    return [block for block in blocks if block[1] in ("file", "python", "sh")]


def run_page(page, folder):
    os.chdir(folder)
    sys.path.insert(0, str(folder))
    names = {"__name__": "__main__"}
    for line, kind, text in examples(page):
        if kind == "file":
            header, _, content = text.partition("\n")
            path = Path(header.removeprefix("# file: ").strip())
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content, "utf-8")
        elif kind == "python":
            exec(compile("\n" * line + text, str(page), "exec"), names)
        else:
            for command in text.replace("\\\n", " ").splitlines():
                assert exit_status(command) == 0, f"{page.name}:{line}: {command}"


def exit_status(command):
    match shlex.split(command, comments=True):
        case []:
            return 0
        case ["cllbench", *arguments]:
            return main(arguments)
        case ["python", *arguments]:
            return subprocess.run([sys.executable, *arguments]).returncode
    raise AssertionError(f"an sh block holds only cllbench and python lines, so use console for: {command}")


def run_apart(page, folder):
    """In a process of its own, since an example may register a method. Forking spares it importing torch."""
    context = multiprocessing.get_context("spawn" if sys.platform == "win32" else "forkserver")
    context.set_forkserver_preload(["torch", "pandas", "sklearn.datasets", "matplotlib.figure", "pytest"])
    with ProcessPoolExecutor(1, context) as pool:
        pool.submit(run_page, page, folder).result()


def anchors(page):
    found = tokens(page)
    headings = [found[i + 1].content for i, token in enumerate(found) if token.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    inline = [child for token in tokens(page) for child in token.children or []]
    broken = []
    for link in filter(None, (child.attrGet("href") or child.attrGet("src") for child in inline)):
        url = urlsplit(link)
        target, anchor = page.parent / unquote(url.path) if url.path else page, unquote(url.fragment)
        if not url.scheme and (
            not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors(target))
        ):
            broken.append(link)
    return broken


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    run_apart(page, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    assert broken_links(page) == []


@pytest.mark.parametrize(
    ("block", "cause"),
    [
        ("```python\nassert 1 == 2, 'wrong sum'\n```", "wrong sum"),
        ("```sh\ncllbench report nowhere\n```", "page.md:1: cllbench report nowhere"),
        (
            "```python\n# file: a.py\nraise SystemExit(3)\n```\n```sh\npython a.py\n```",
            "page.md:5: python a.py",
        ),
        ("```sh\ncat a.csv\n```", "use console"),
    ],
)
def test_a_broken_example_is_caught(block, cause, tmp_path):
    (tmp_path / "page.md").write_text(block)
    with pytest.raises(AssertionError, match=cause):
        run_apart(tmp_path / "page.md", tmp_path)


def test_a_broken_link_is_caught(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `b`, c\n[1](#a-b-c) [2](page.md#d) ![3](gone.png) [4](https://example.org/x) [5](.)")
    assert broken_links(page) == ["page.md#d", "gone.png"]
