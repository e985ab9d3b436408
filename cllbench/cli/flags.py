"""The flags that say how to read data. `Reading.of(locals())` collects and checks them."""

from typing import Annotated

from typer import Option

Ignore = Annotated[str | None, Option(metavar="A,B", help="Columns that are not features.")]
Categorical = Annotated[str | None, Option(metavar="A,B", help="Columns to read as categories.")]
Missing = Annotated[
    str | None, Option(metavar="77,99", help="Values that mean an empty cell; COLUMN=77 for one column.")
]
Encoding = Annotated[
    str | None, Option(metavar="NAME", help="A text file's, such as cp1252. Default: utf-8.")
]
TextColumns = Annotated[str | None, Option(metavar="COLUMN", help="Make features of this free text.")]
EncoderName = Annotated[
    str | None,
    Option(metavar="NAME", help="A pretrained model for texts or pictures: a hub name or a folder."),
]
ImageSize = Annotated[str | None, Option(metavar="PIXELS", help="Resize pictures to a square of this side.")]
