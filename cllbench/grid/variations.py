"""`--vary`: the settings and the parameters that get a row for each of their values."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from cllbench.errors import InputError, unknown
from cllbench.fields import validated
from cllbench.grid.config import RunConfig
from cllbench.methods.params import ParamGrid, Params, combinations, searched_grids
from cllbench.study.columns import AXES, DESIGN, VARIABLE


class Variations(NamedTuple):
    settings: ParamGrid  # by the name of the field
    params: Mapping[str, ParamGrid]  # by method

    @classmethod
    def of(cls, config: RunConfig, declared: Mapping[str, ParamGrid]) -> "Variations":
        """Sort the names of `--vary`. `declared` has the parameters of each method that runs."""
        settings, flags = {}, {}
        known = {param for grid in declared.values() for param in grid}
        for name, values in (config.vary or {}).items():
            field = name.casefold().replace("-", "_")
            if "." in name or name in known:
                flags[name] = values
            elif field in VARIABLE:
                settings[field] = values
            elif name in (*AXES, *DESIGN):
                raise InputError(f"--vary {name}: give the values to --{name}{'s' if name == 'seed' else ''}")
            else:
                raise InputError(
                    f"--vary: {unknown('parameter or setting', name, [*sorted(known), *VARIABLE])}"
                )
        grids, params = searched_grids(declared, flags, "--vary"), {}
        for method, grid in grids.items():
            params[method] = {name: grid[name] for name in grid if _is_named(flags, method, name)}
            if both := [name for name in params[method] if _is_named(config.param or {}, method, name)]:
                raise InputError(f"--param would search {both[0]}, and --vary would give it rows: choose one")
        return cls(settings, params)

    def configs(self, config: RunConfig) -> Iterator[tuple[RunConfig, Params]]:
        """Yield the settings of each row, and the values that set it apart."""
        for values in combinations(self.settings):
            try:
                checked = validated(RunConfig, values)
            except InputError as error:
                raise InputError(f"--vary {str(error).removeprefix('--')}") from None
            update = {name: getattr(checked, name) for name in values}
            yield config.model_copy(update=update), {name: _single(value) for name, value in update.items()}


def _is_named(flags: ParamGrid, method: str, param: str) -> bool:
    parts = (flag.rpartition(".") for flag in flags)
    return any(name == param and owner.casefold() in ("", method) for owner, _, name in parts)


def _single(value: Any) -> Any:
    return value[0] if isinstance(value, tuple) else value
