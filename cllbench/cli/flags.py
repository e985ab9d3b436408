"""Flags that several commands share, and the way to give a command a group of them."""

import inspect
from collections.abc import Callable
from functools import wraps
from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from cllbench.data.tables.options import Reading
from cllbench.fields import Settings

Flags = dict[str, Any]  # by name, as they were typed; None if one was not given

_LISTED_LAST = ("epochs", "batch_size", "device", "plugin", "out", *Reading.model_fields)

Out = Annotated[Path, Option(metavar="FILE", help="Where to write.")]
Plugins = Annotated[
    list[str] | None, Option(metavar="FILE", help="A Python file that registers methods, models or data.")
]


def with_flags(**groups: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Put a group's flags in place of the parameter of its name, which then gets what the group returns."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        flags = {name: inspect.signature(group).parameters for name, group in groups.items()}

        @wraps(command)
        def expanded(**values: Any) -> Any:
            for name, group in groups.items():
                values[name] = group(**{flag: values.pop(flag) for flag in flags[name]})
            return command(**values)

        parameters = [
            flag.replace(kind=flag.KEYWORD_ONLY)
            for name, parameter in inspect.signature(command).parameters.items()
            for flag in (flags[name].values() if name in groups else [parameter])
        ]
        expanded.__annotations__ = {flag.name: flag.annotation for flag in parameters}
        vars(expanded)["__signature__"] = inspect.Signature(parameters)
        return expanded

    return decorate


def flags_of(kind: type[Settings], *names: str) -> Callable[..., Flags]:
    """Make a group of the settings' flags, or of those named.

    The group returns each flag's text, for the settings to check, and None for one that was not given.
    """
    fields = {name: field for name, field in kind.model_fields.items() if field.description}
    chosen = names or sorted(fields, key=lambda name: name in _LISTED_LAST)

    def group(**values: Any) -> Flags:
        return {fields[name].alias or name: None if value == [] else value for name, value in values.items()}

    parameters = []
    for name in chosen:
        metavar, meaning = fields[name].title or "", fields[name].description
        if metavar:
            flag = Option(f"--{fields[name].alias or name}".replace("_", "-"), metavar=metavar, help=meaning)
            annotation: Any = (
                Annotated[list[str] | None, flag] if "..." in metavar else Annotated[str | None, flag]
            )
        else:
            annotation = Annotated[bool | None, Option(help=meaning)]
        parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation))
    vars(group)["__signature__"] = inspect.Signature(parameters)
    return group


table_flags = flags_of(Reading, "ignore", "categorical", "missing", "encoding")
media_flags = flags_of(Reading, "text", "encoder", "encoder_prefix", "image_size")
