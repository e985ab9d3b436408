"""Theorem 5 at the norms that a `run` study's models ended with, and each model's gap in risk."""

import math

import numpy as np
import pandas as pd

from cllbench.mechanism.design import Design
from cllbench.study.columns import non_default_axes
from cllbench.study.results import Study
from cllbench.study.store import Record
from theory.bounds.theorem5 import Bounds, depth_factor, margin_constants
from theory.claims import TrainedNets
from theory.names import PHIS

_NEEDED = ("layer_norms", "input_norm_max", "input_norm_rms", "n_answered", "train_risk", "test_risk")


def printed_bound(record: Record, delta: float) -> float:
    """Evaluate Theorem 5 as printed, under the mean reading, with the model's norms as the class's limits."""
    *hidden, last = record["layer_norms"]
    # A hidden layer hands the constant input on to the next bias through one more weight, of 1.
    product = last * math.prod(math.hypot(norm, 1) for norm in hidden)
    sizes = np.array([record["n_answered"], record["n"] - record["n_answered"], record["n"]], dtype=float)
    complexity = (
        depth_factor(len(hidden) + 1) * product * record["input_norm_rms"] / np.sqrt(sizes.clip(min=1))
    )
    constants = margin_constants(record["risk_phi"], product * record["input_norm_max"])
    return float(Bounds(record["K"], _rho(record), *constants, delta).theorem5(complexity, sizes))


def measure_trained(run: Study, delta: float) -> TrainedNets:
    rows = [
        {name: record[name] for name in ("data", "model", "method", "risk_phi")}
        | {"bound": printed_bound(record, delta), "gap": abs(record["test_risk"] - record["train_risk"])}
        | {"scarcity": _rho(record) / record["n"]}
        for record in run.records
        if record["status"] == "ok"
        and non_default_axes(record).keys() <= {"recorded"}
        and record.get("phi") in PHIS
        and all(record.get(name) is not None for name in _NEEDED)
    ]
    frame = pd.DataFrame(rows, columns=["data", "model", "method", "risk_phi", "bound", "gap", "scarcity"])
    finite = frame[["bound", "gap"]].map(lambda value: 0 < value < math.inf).all(axis=1)
    return TrainedNets(frame[finite], len(run.records), delta)


def _rho(record: Record) -> float:
    return Design(record["K"], record["L"]).rho
