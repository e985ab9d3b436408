"""Telling a user's functions, or TensorBoard, of each epoch's scores."""

import copy
import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from cllbench.errors import WriteError, describe, missing_extra
from cllbench.identity import content_key
from cllbench.messages import warn
from cllbench.methods.plugins import Callback
from cllbench.training.recipe import LOGGED

Scores = dict[str, float]

_IN_A_RUN_NAME = ("K", "L", "n", "seed", "lr")
_LONGEST_PART = 60


class EpochReport(NamedTuple):
    """The arguments of a callback."""

    settings: dict[str, Any]
    epoch: int
    scores: Scores


def epoch_scores(curves: Mapping[str, Sequence[float]]) -> Scores:
    """Name the last value of each curve for a callback. A method's own names win."""
    scores = {name: curve[-1] for name, curve in curves.items() if not name.startswith(LOGGED)}
    if "monitored_error" in scores:
        scores["test_accuracy"] = 1 - scores.pop("monitored_error")
    return scores | {
        name.removeprefix(LOGGED): curves[name][-1] for name in curves if name.startswith(LOGGED)
    }


class Callbacks:
    """Calls each in turn. One that raises is named and dropped, since training does not depend on it."""

    def __init__(self, callbacks: Iterable[Callback]) -> None:
        self.active = list(callbacks)

    def tell(self, report: EpochReport) -> None:
        for callback in list(self.active):
            try:
                callback(*copy.deepcopy(report))
            except Exception as error:
                self.active.remove(callback)
                name = getattr(callback, "__name__", type(callback).__name__)
                warn(f"the callback {name} failed, and is not called again: {describe(error)}")


def check_tensorboard() -> None:
    if not find_spec("tensorboard"):
        raise missing_extra("--tensorboard", "tensorboard")


def tensorboard_callback(folder: Path) -> Callable[[dict[str, Any], int, Scores], None]:
    """Return a callback that writes a run of TensorBoard for each trial.

    It keeps no file open and starts no thread, as `SummaryWriter` would for each of thousands of trials.
    """
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.compat.proto.summary_pb2 import Summary
    from tensorboard.summary.writer.record_writer import RecordWriter

    file_name = f"events.out.tfevents.{int(time.time())}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise WriteError(f"--tensorboard: cannot write to {folder}: {error.strerror}") from None

    def tensorboard(settings: dict[str, Any], epoch: int, scores: Scores) -> None:
        run = folder / _run_name(settings)
        run.mkdir(parents=True, exist_ok=True)
        summary = Summary(
            value=[Summary.Value(tag=name, simple_value=value) for name, value in scores.items()]
        )
        with (run / file_name).open("ab") as file:
            RecordWriter(file).write(
                Event(wall_time=time.time(), step=epoch, summary=summary).SerializeToString()
            )

    return tensorboard


def _run_name(settings: Mapping[str, Any]) -> Path:
    """Name a trial's folder by its main settings. A hash stands for the others."""
    varied = [
        f"{name.removeprefix('vary_')}={settings[name]}" for name in settings if name.startswith("vary_")
    ]
    trial = content_key([settings[name] for name in ("key", "lr", "width", "weight_decay", "params")])[:8]
    sizes = [f"{name}={settings[name]}" for name in _IN_A_RUN_NAME]
    parts = [settings["data"]], [settings["method"], settings["model"], *varied], [trial, *sizes]
    return Path(*(re.sub(r"[^\w=,.+-]|^\.", "_", ",".join(part))[:_LONGEST_PART] for part in parts))
