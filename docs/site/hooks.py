"""Adds to the manual's site the README, the generated pages, and the files that pages link to."""

import inspect
import re
from pathlib import Path
from typing import Any

import typer
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page

import cllbench
import theory
from cllbench.cli import build_app

ROOT = Path(__file__).parents[2]
# The target of a link or a picture. In docs/, one outside that folder starts with "../".
_TARGET = re.compile(r'(?<=\]\()[^)#:]+(?=[)#])|(?<=src=")[^":]+')
# The methods of these classes are private to the package, or are those of a torch module.
_WITHOUT_METHODS = ("ConcealedRisk", "Design", "LikelihoodLoss")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    readme = (ROOT / "README.md").read_text("utf-8")
    pages = {
        "index.md": _TARGET.sub(lambda found: f"../{found[0]}".removeprefix("../docs/"), readme),
        "command-reference.md": _commands(),
        "python-reference.md": _python_api(),
    }
    for name, text in pages.items():
        files.append(File.generated(config, name, content=text))
    texts = (page.content_string for page in files.documentation_pages())
    targets = {target for text in texts for target in _TARGET.findall(text) if target.startswith("../")}
    for path in sorted({target.removeprefix("../") for target in targets} - {"README.md"}):
        source, inclusion = str(ROOT / path), InclusionLevel.NOT_IN_NAV
        files.append(File.generated(config, _on_the_site(path), abs_src_path=source, inclusion=inclusion))
    return files


def on_page_markdown(markdown: str, page: Page, **_: Any) -> str:
    return _TARGET.sub(lambda found: _on_the_site(found[0].removeprefix("../")), markdown)


def _on_the_site(path: str) -> str:
    """A browser shows source code as text only under that suffix."""
    return "index.md" if path == "README.md" else re.sub(r"\.(py|cff)$", r".\1.txt", path)


def _commands() -> str:
    group: Any = typer.main.get_command(build_app())
    parts = ["# Commands and their flags", "This page holds what `cllbench COMMAND --help` prints."]
    for name, command in group.commands.items():
        context = typer.Context(command, info_name=f"cllbench {name}")
        rows = filter(None, (parameter.get_help_record(context) for parameter in command.params))
        table = [f"| `{flag}` | {_as_text(meaning)} |" for flag, meaning in rows]
        usage = " ".join(["cllbench", name, *command.collect_usage_pieces(context)])
        parts += [f"## {name}", command.help, f"```text\n{usage}\n```"]
        parts.append("\n".join(["| Argument or flag | Meaning |", "|---|---|", *table]))
    return "\n\n".join(parts)


def _as_text(help_text: str) -> str:
    return re.sub(r"([*_|\[\]])", r"\\\1", " ".join(help_text.split()))


def _python_api() -> str:
    parts = [
        "# Python reference",
        "These are all the public names. [Using it from Python](api.md) has examples.",
    ]
    results: dict[str, None] = {}
    for package in (cllbench, theory):
        parts.append(f"## The package {package.__name__}")
        for name in package.__all__:
            parts.append(_entry(f"{package.__name__}.{name}", members=name not in _WITHOUT_METHODS))
            returned = inspect.signature(getattr(package, name)).return_annotation
            if inspect.isclass(returned) and returned.__module__.startswith(("cllbench.", "theory.")):
                results[f"{returned.__module__}.{returned.__name__}"] = None
    parts.append("## What they return")
    parts += [
        _entry(path, full_path=False) for path in results if path.rpartition(".")[2] not in cllbench.__all__
    ]
    return "\n\n".join(parts)


def _entry(path: str, *, members: bool = True, full_path: bool = True) -> str:
    options = f"heading_level: 3, show_root_full_path: {full_path}" + ("" if members else ", members: false")
    return f"::: {path}\n    options: {{{options}}}"
