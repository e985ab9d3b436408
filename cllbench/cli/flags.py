"""Flags that several commands share, and the way to give a command a group of them."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

from typer import Option

Flags = dict[str, Any]  # by name, as they were typed; None if one was not given

Plugins = Annotated[
    list[str] | None, Option(metavar="FILE", help="A Python file that registers methods, models or data.")
]
Label = Annotated[str | None, Option(metavar="COLUMN", help="A table's column of classes.")]
EncoderName = Annotated[
    str | None,
    Option(metavar="NAME", help="A pretrained model for texts or pictures: a hub name or a folder."),
]
ImageSize = Annotated[str | None, Option(metavar="PIXELS", help="Resize pictures to a square of this side.")]


def with_flags(**groups: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Puts a group's flags in place of the parameter of its name, which then gets what the group returns."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        flags = {name: inspect.signature(group).parameters for name, group in groups.items()}

        @wraps(command)
        def expanded(**values: Any) -> Any:
            for name, group in groups.items():
                values[name] = group(**{flag: values.pop(flag) for flag in flags[name]})
            return command(**values)

        parameters = [
            flag.replace(kind=flag.KEYWORD_ONLY)
            for name, own in inspect.signature(command).parameters.items()
            for flag in (flags[name].values() if name in groups else [own])
        ]
        expanded.__annotations__ = {flag.name: flag.annotation for flag in parameters}
        vars(expanded)["__signature__"] = inspect.Signature(parameters)
        return expanded

    return decorate


def table_flags(
    ignore: Annotated[str | None, Option(metavar="A,B", help="Columns that are not features.")] = None,
    categorical: Annotated[str | None, Option(metavar="A,B", help="Columns to read as categories.")] = None,
    missing: Annotated[
        str | None, Option(metavar="77,99", help="Values that mean an empty cell; COLUMN=77 for one column.")
    ] = None,
    encoding: Annotated[
        str | None, Option(metavar="NAME", help="A text file's, such as cp1252. Default: utf-8.")
    ] = None,
) -> Flags:
    return dict(locals())


def media_flags(
    text: Annotated[str | None, Option(metavar="COLUMN", help="Make features of this free text.")] = None,
    encoder: EncoderName = None,
    image_size: ImageSize = None,
) -> Flags:
    return dict(locals())


@with_flags(table=table_flags, media=media_flags)
def reading_flags(table: Flags, media: Flags) -> Flags:
    """One for each field of `Reading`."""
    return table | media
