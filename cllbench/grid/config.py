"""The settings of `cllbench run`."""

import re
from contextlib import suppress
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, model_validator

from cllbench import limits
from cllbench.data.tables.options import Reading
from cllbench.fields import (
    Count,
    CountOrAll,
    Listed,
    Number,
    OutputFolder,
    Rate,
    StudySettings,
    Whole,
    Word,
    one_of,
    option,
)
from cllbench.methods.params import ParamValues
from cllbench.study.columns import SAVED
from cllbench.training.recipe import (
    DEFAULT_WIDTH,
    OPTIMIZERS,
    SCHEDULES,
    SELECTION_RULES,
    Rates,
    Recipe,
    TrainingSettings,
    WeightDecay,
    Width,
)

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


def _share_unless_data(value: object) -> object:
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


def _epsilon(value: object) -> float | str:
    word = str(value).strip().casefold()
    if word in ("matched", "none"):
        return word
    with suppress(ValueError):
        if limits.LEAST_EPSILON <= float(word) <= limits.EPSILON:
            return float(word)
    raise ValueError(
        f"must lie from {limits.LEAST_EPSILON} to {limits.EPSILON}, or be matched or none, got {value!r}"
    )


Prior = Annotated[Annotated[Number, Field(gt=0, lt=1)] | None, BeforeValidator(_share_unless_data)]
Epsilon = Annotated[float | str, PlainValidator(_epsilon)]
Spread = Annotated[Whole, Field(ge=0)]
Skew = Annotated[Number, Field(ge=1 / limits.SKEW, le=limits.SKEW)]
YesOrNo = Annotated[str, BeforeValidator(_yes_or_no)]
Depth = Annotated[Whole, AfterValidator(_resnet_depth)]
Optimizer = Annotated[Word, one_of("optimizer", OPTIMIZERS)]
Schedule = Annotated[Word, one_of("schedule", SCHEDULES)]
Validation = Annotated[Number, BeforeValidator(_percent), AfterValidator(_rows_or_share)]
Selection = Annotated[Word, one_of("selection rule", SELECTION_RULES)]
Precision = Annotated[Word, one_of("precision", ("fp32", "bf16"))]
Bytes = Annotated[int, BeforeValidator(_bytes)]
Saved = Annotated[Word, one_of("thing to save", SAVED)]


class RunConfig(TrainingSettings, StudySettings, Reading):
    # A string stays whole until the classes are known, since a class's name may hold a comma.
    sensitive: str | tuple[str, ...] | None = option(None, "LIST", "Sensitive classes, or each.", "the last")
    prior: Listed[Prior] = option((None,), "LIST", "Shares of the sensitive class.", "data, its own")
    thin: Annotated[Word, one_of("rows to thin", ("all", "train"))] = option(
        "all", "ROWS", "What --prior thins: all, or train, which spares the test rows."
    )
    L: Listed[Count] = option((1,), "LIST", "Labels shown to each row.")
    spread: Listed[Spread] = option((0,), "LIST", "Sizes are uniform on L-spread..L+spread.")
    skew: Listed[Skew] = option((1.0,), "LIST", "The last label's chance over the first's.")
    evasive: Listed[Rate] = option((0.0,), "LIST", "Rates of none for a shown own label.")
    careless: Listed[Rate] = option((0.0,), "LIST", "Rates of answers picked at random.")
    told: Listed[YesOrNo] = option(("yes",), "LIST", "Whether those rates are known: yes, no.")
    recorded: Listed[YesOrNo] = option(("yes",), "LIST", "Whether the shown sets are recorded: yes, no.")
    epsilon: Listed[Epsilon] | None = option(
        None, "LIST", "Also run randomised response at these ε, matched or none.", "matched with --audit"
    )
    audit: bool = option(False, "", "Measure what each design leaks to an observer of the features.")
    respondent_label: str | None = option(None, "COLUMN", "The class that each respondent takes for theirs.")
    n: Listed[CountOrAll] = option((None,), "LIST", "Training rows.", "all")
    method: Listed[Word] | None = option(
        None, "LIST", "See `cllbench list`, or all.", "fifteen, and plug-ins"
    )
    param: ParamValues | None = option(None, "NAME=LIST...", "Values to search for a method's parameter.")
    vary: ParamValues | None = option(None, "NAME=LIST...", "A row for each value of a parameter or setting.")
    phi: Listed[Word] | None = option(
        None, "LIST", "For methods with a choice: square, logistic, hinge, sigmoid or cross-entropy."
    )
    model: Listed[Word] = option(("mlp",), "LIST", "linear, mlp, cnn, resnet or trees.")
    seeds: Count = option(5, "COUNT", "How many seeds.")
    first_seed: Annotated[Whole, Field(ge=0)] = option(0, "SEED", "Where the seeds start.")

    lr: Rates | None = option(
        None, "LIST", "Rates to search.", "for adamw 1e-3,1e-2; from 28 x 28, 3e-4,2e-3 unless cnn"
    )
    width: Listed[Width] = option((DEFAULT_WIDTH,), "LIST", "Hidden units of mlp and cnn, to search.")
    layers: Annotated[Count, Field(le=limits.LAYERS)] = option(1, "COUNT", "Hidden layers of mlp.")
    depth: Depth = option(20, "COUNT", "Layers of resnet, 6k+2.")
    weight_decay: Listed[WeightDecay] | None = option(None, "LIST", "Values to search.", "for adamw 0.01")
    optimizer: Optimizer = option(Recipe.optimizer, "NAME", "adamw, sgd or adadelta.")
    schedule: Schedule = option(Recipe.schedule, "NAME", "cosine, step or constant.")
    validation: Validation | None = option(None, "ROWS", "Validation rows: a number, or a share such as 0.2.")
    select: Selection = option(Recipe.select, "RULE", "likelihood, caught or answers.")
    precision: Precision = option(Recipe.precision, "TYPE", "fp32 or bf16.")
    augment: bool | None = option(None, "", "Flip and shift images.", "for resnet")
    encoder_lr_factor: Annotated[Number, Field(gt=0)] = option(
        Recipe.encoder_lr_factor, "SHARE", "A fine-tuned encoder's learning rate, over --lr."
    )

    compile: bool = option(False, "", "Use torch.compile on modules and on a GPU's losses.")
    graphs: bool = option(False, "", "On a GPU, replay each step as a CUDA graph.")
    deterministic: bool = option(False, "", "Make runs on a GPU repeatable.")
    max_memory: Bytes | None = option(None, "SIZE", "Split stacks to stay under this, such as 4GB.")
    workers: Count | None = option(None, "COUNT", "Start a local Dask cluster.")
    scheduler: str | None = option(None, "ADDRESS", "Join a Dask cluster.")
    save: Listed[Saved] | None = option(None, "LIST", "Keep predictions, weights or both.")
    oracle: bool = option(True, "", "Score the test rows after every epoch, for the column oracle.", "on")
    tensorboard: OutputFolder | None = option(None, "DIR", "Write each epoch's scores here for TensorBoard.")

    def thin_at(self, prior: float | None) -> str | None:
        """Return a cell's `thin`, which is None where --thin changes nothing."""
        return self.thin if prior is not None and self.thin != "all" else None

    @property
    def epsilons(self) -> tuple[float | str, ...]:
        return self.epsilon or (("matched",) if self.audit else ())

    @property
    def is_only_randomised(self) -> bool:
        """Whether --epsilon gives numbers alone, and no other flag asks for a design."""
        asks_for_others = self.model_fields_set & {"L", "spread", "skew", "evasive", "careless"}
        return (
            bool(self.epsilon) and not asks_for_others and not any(isinstance(e, str) for e in self.epsilons)
        )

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
        if "matched" in self.epsilons and not self.audit:
            raise ValueError("--epsilon matched needs --audit, whose observer measures the leaks to match")
        if self.thin != "all" and not any(self.prior):
            raise ValueError("--thin says which rows --prior thins, so give --prior")
        if self.workers and self.scheduler:
            raise ValueError("--workers starts a cluster and --scheduler joins one: give only one of them")
        return self
