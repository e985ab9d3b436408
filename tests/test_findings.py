"""The figures in the README, the findings and the method's page are those of the stored results."""

import re
from pathlib import Path

import pytest

from bench.findings import PAGES
from bench.rare_classes import by_answers
from bench.reference import COMMANDS, RESULTS

ROOT = Path(__file__).parents[1]
FIGURE = re.compile(r"\d+\.\d+|\d+%|\d+ of \d+|\d+ times")
CODE_AND_LINKS = re.compile(r"```.*?```|`[^`]*`|\]\([^)]*\)|<img [^>]*>", re.DOTALL)
SETTINGS = [
    "95%",
    "5% careless",
    "Python 3.11",
    "CC BY 4.0",
    "CC BY-NC-SA 4.0",
    "share of 3%",
    "class of 80%",
]
# Their code is not in this repository.
AUTHORS_CODE = re.compile(r"^\| Theirs \|.*$", re.MULTILINE)


def faults(text, statements):
    """The statements that the text lacks, and then the figures that no statement covers."""
    missing = [statement for statement in statements if statement not in text]
    for known in (*statements, *SETTINGS):
        text = text.replace(known, "")
    return missing + FIGURE.findall(CODE_AND_LINKS.sub("", AUTHORS_CODE.sub("", text)))


def speed_ups():
    """Times are not stored, so the README is held to the page that has them."""
    page = (ROOT / "docs/performance.md").read_text("utf-8")
    least, most = sorted(map(int, re.findall(r"^\| `(?:linear|mlp)`[^|]*\| (\d+) \|", page, re.MULTILINE)))
    return f"{least} to {most} times as fast"


@pytest.mark.parametrize("page", PAGES)
def test_a_page_has_the_stored_figures_and_no_others(page):
    statements = [*PAGES[page](), *([speed_ups()] if page == "README.md" else [])]
    assert faults((ROOT / page).read_text("utf-8"), statements) == []


def test_a_changed_figure_and_an_added_one_are_caught():
    assert faults("It scores 96.3, in 4 of 5 seeds.", ["scores 96.2"]) == ["scores 96.2", "96.3", "4 of 5"]


def test_every_command_has_stored_results_and_they_stay_small():
    assert [name for name in COMMANDS if not (RESULTS / name / "provenance.json").exists()] == []
    files = {file for name in COMMANDS for file in (RESULTS / name).rglob("*.*")}
    assert sum(file.stat().st_size for file in files) < 10**7


def test_the_rule_for_rare_classes_has_the_stored_table():
    assert by_answers() in (ROOT / "docs/survey-findings.md").read_text("utf-8")
