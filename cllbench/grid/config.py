"""The settings of `cllbench run`."""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from cllbench import limits
from cllbench.data.tables.options import Reading
from cllbench.fields import DEFAULT_OUT, CountOrAll, Listed, Number, OutputFolder, Whole, Word, one_of
from cllbench.limits import checked_rate
from cllbench.methods.params import parsed_flags
from cllbench.study.columns import SAVED
from cllbench.training.recipe import CHECKS, DEFAULT_WIDTH, OPTIMIZERS, SCHEDULES, SELECTION_RULES, Recipe

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_LEAST_BARE_BYTES = 10**6


def _bytes(value: object) -> int:
    found = re.fullmatch(r"(\d+\.?\d*(?:e\d\d?)?|\.\d+) *(?:([kmgt])(i?))?b?", str(value).strip().casefold())
    # A small bare number was surely not meant as bytes.
    if not found or float(found[1]) <= 0 or (not found[2] and float(found[1]) < _LEAST_BARE_BYTES):
        raise ValueError(f"{value!r} is not a size with a unit, such as 800MB or 4GB")
    unit = 1024 ** list(_UNITS).index(found[2]) if found[3] else _UNITS[found[2] or ""]
    return int(min(float(found[1]) * unit, 1e18))


def _resnet_depth(depth: int) -> int:
    if depth < 8 or depth % 6 != 2:
        raise ValueError(f"must be 6k+2, such as 8, 14, 20 or 32, got {depth}")
    return depth


def _own_or_share(value: object) -> object:
    return None if str(value).strip().casefold() == "data" else value


def _percent(value: object) -> object:
    return (
        float(value.strip()[:-1]) / 100
        if isinstance(value, str) and re.fullmatch(r" *\d\d?(\.\d+)? *% *", value)
        else value
    )


def _rows_or_share(value: float) -> float:
    if not 0 < value <= limits.VALUES or (value >= 1 and value % 1):
        raise ValueError(f"must be a number of rows, or a share between 0 and 1, got {value:g}")
    return value if value < 1 else int(value)


def _yes_or_no(value: object) -> str:
    word = str(value).strip().casefold()
    if word not in ("yes", "no", "true", "false"):
        raise ValueError(f"must be yes or no, got {value!r}")
    return "yes" if word in ("yes", "true") else "no"


Rate = Annotated[Number, AfterValidator(lambda rate: checked_rate("each", rate))]
Count = Annotated[Whole, Field(ge=1)]
Prior = Annotated[Annotated[Number, Field(gt=0, lt=1)] | None, BeforeValidator(_own_or_share)]


class RunConfig(Reading):
    data: Listed[str] = ("digits",)
    label: str | None = None
    # A string stays whole until the classes are known, since a class's name may hold a comma.
    sensitive: str | tuple[str, ...] | None = None
    prior: Listed[Prior] = (None,)
    K: Listed[CountOrAll] = (None,)
    L: Listed[Count] = (1,)
    spread: Listed[Annotated[Whole, Field(ge=0)]] = (0,)
    skew: Listed[Annotated[Number, Field(ge=1 / limits.SKEW, le=limits.SKEW)]] = (1.0,)
    evasive: Listed[Rate] = (0.0,)
    careless: Listed[Rate] = (0.0,)
    told: Listed[Annotated[str, BeforeValidator(_yes_or_no)]] = ("yes",)
    n: Listed[CountOrAll] = (None,)
    method: Listed[Word] | None = None
    param: Annotated[dict[str, list[Any]], BeforeValidator(parsed_flags)] | None = None
    phi: Listed[Word] | None = None
    model: Listed[Word] = ("mlp",)
    seeds: Count = 5
    first_seed: Annotated[Whole, Field(ge=0)] = 0

    epochs: Annotated[Whole, AfterValidator(CHECKS["epochs"])] = Recipe.epochs
    lr: Annotated[Listed[Number], AfterValidator(CHECKS["lr"])] | None = None
    width: Listed[Annotated[Whole, AfterValidator(CHECKS["width"])]] = (DEFAULT_WIDTH,)
    layers: Annotated[Count, Field(le=limits.LAYERS)] = 1
    depth: Annotated[Whole, AfterValidator(_resnet_depth)] = 20
    batch_size: Annotated[Whole, AfterValidator(CHECKS["batch_size"])] = Recipe.batch_size
    weight_decay: Listed[Annotated[Number, AfterValidator(CHECKS["weight_decay"])]] | None = None
    optimizer: Annotated[Word, one_of("optimizer", OPTIMIZERS)] = Recipe.optimizer
    schedule: Annotated[Word, one_of("schedule", SCHEDULES)] = Recipe.schedule
    validation: Annotated[Number, BeforeValidator(_percent), AfterValidator(_rows_or_share)] | None = None
    select: Annotated[Word, one_of("selection rule", SELECTION_RULES)] = Recipe.select
    precision: Annotated[Word, one_of("precision", ("fp32", "bf16"))] = "fp32"
    augment: bool | None = None

    device: Word = "auto"
    compile: bool = False
    graphs: bool = False
    deterministic: bool = False
    max_memory: Annotated[int, BeforeValidator(_bytes)] | None = None
    workers: Count | None = None
    scheduler: str | None = None
    plugin: Listed[str] | None = None
    save: Listed[Annotated[Word, one_of("thing to save", SAVED)]] | None = None
    out: OutputFolder = DEFAULT_OUT

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        for what, amount, limit in (
            ("cells (--seeds)", self.seeds, limits.CELLS),
            ("rows (--n)", max(n or 0 for n in self.n), limits.VALUES),
            ("classes (--K)", max(K or 0 for K in self.K) + 1, limits.CLASSES),
            ("layers (--depth)", self.depth, limits.DEPTH),
            ("local workers", self.workers or 0, limits.WORKERS),
        ):
            limits.require_at_most(what, amount, limit)
        if self.workers and self.scheduler:
            raise ValueError("--workers starts a cluster and --scheduler joins one: give only one of them")
        return self
