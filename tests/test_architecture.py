"""What docs/architecture.md says of imports and names."""

import ast
import re
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[1]
SOURCES = {
    path: ast.parse(path.read_bytes())
    for name in ("cllbench", "theory")
    for path in (ROOT / name).rglob("*.py")
}
PAGE = (ROOT / "docs" / "architecture.md").read_text("utf-8")


def imports(folder):
    nodes = [
        node
        for path, tree in SOURCES.items()
        if ROOT / folder in (path, *path.parents)
        for node in ast.walk(tree)
    ]
    found = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    return found | {
        f"{n.module}.{alias.name}" for n in nodes if isinstance(n, ast.ImportFrom) for alias in n.names
    }


def parts_of_cllbench(folder):
    return {name.split(".")[1] for name in imports(folder) if name.startswith("cllbench.")}


def test_theory_imports_just_the_stated_modules():
    (sentence,) = re.findall(r"Of `cllbench`, it imports only (.*?)\. ", PAGE)
    assert parts_of_cllbench("theory") == set(re.findall(r"`(\w+)", sentence))


def test_what_is_shared_imports_none_of_its_clients():
    for shared in ("study", "document", "design.py", "recipe.py", "training", "losses", "methods", "models"):
        assert not parts_of_cllbench(f"cllbench/{shared}") & {"grid", "report", "survey", "cli", "publishing"}
        assert not [name for name in imports(f"cllbench/{shared}") if name.startswith("theory")]


def test_no_report_computes_a_bound():
    assert not [
        name
        for name in imports("theory/report")
        if re.match(r"theory\.(bounds|fast_rate|complexity|offset|generalisation)", name)
    ]


def test_no_class_name_means_two_things():
    names = Counter(
        node.name for tree in SOURCES.values() for node in tree.body if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in names.items() if count > 1] == []


def test_only_the_design_divides_K_and_L():
    def letter(node):
        return (
            getattr(node, "id", None)
            or getattr(node, "attr", None)
            or getattr(getattr(node, "slice", None), "value", None)
        )

    dividing = {
        path.name
        for path, tree in SOURCES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.BinOp)
        and isinstance(node.op, ast.Div)
        and {"L", "_mean_size"} & set(map(letter, (node.left, node.right)))
    }
    assert dividing == {"design.py"}
