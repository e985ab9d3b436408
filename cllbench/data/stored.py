"""The base of what a model's file holds as JSON."""

from typing import Any

from pydantic import BaseModel, ConfigDict


class Stored(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    def __setstate__(self, state: dict[Any, Any]) -> None:
        """A classifier that was pickled before a field existed gets its default."""
        defaults = {name: field.default for name, field in type(self).model_fields.items()}
        super().__setstate__(state | {"__dict__": defaults | state["__dict__"]})
