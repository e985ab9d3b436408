"""`cllbench list` and `cllbench check`: what is registered, and whether its methods conform."""

from typing import Annotated

import typer

from cllbench.cli.flags import Plugins


def list_names(plugin: Plugins = None) -> None:
    """Show the methods, models, data sets and presets."""
    from cllbench.data.loading import dataset_names
    from cllbench.messages import one_line, show
    from cllbench.methods.registry import METHODS
    from cllbench.models.registry import MODELS
    from cllbench.plugins import load_plugins
    from cllbench.settings import presets

    load_plugins(plugin or ())
    methods = {
        name: f"{m.summary} ({f'{m.citation}; ' if m.citation else ''}needs {m.needs})"
        + "".join(f"; {param}={','.join(map(str, values))}" for param, values in m.params.items())
        for name, m in METHODS.items()
    }
    models = {name: model.summary for name, model in MODELS.items()}
    tables = {"methods": methods, "models": models, "data sets": dataset_names(), "presets": presets()}
    width = max(len(name) for table in tables.values() for name in table)
    for heading, table in tables.items():
        show(f"{heading}:\n")
        for name, summary in table.items():
            show(one_line(f"  {name:{width}}  {summary}") + "\n")


def check(
    plugin: Plugins = None,
    method: Annotated[
        str | None, typer.Option(metavar="NAMES", help="Default: the plug-ins' methods, or else all.")
    ] = None,
) -> int:
    """Run the conformance suite on methods."""
    from cllbench.conformance import CHECKS, faults
    from cllbench.errors import InputError
    from cllbench.messages import one_line, show
    from cllbench.methods.registry import METHODS, method_named
    from cllbench.plugins import load_plugins

    before = dict(METHODS) if plugin else {}
    load_plugins(plugin or ())
    names = [name for name, found in METHODS.items() if before.get(name) is not found]
    if method is not None:
        names = [method_named(name.strip().casefold()).name for name in method.split(",")]
    if not names:
        raise InputError("the plug-ins register no method")
    status = 0
    for name in names:
        found = list(faults(name))
        status |= bool(found)
        for line in [f"FAILED {name}: {fault}" for fault in found] or [f"ok     {name}"]:
            show(one_line(line) + "\n")
    typer.echo(f"checked: {', '.join(CHECKS)}", err=True)
    return status
