"""A Rademacher estimate: in closed form for `linear`, and by projected ascent for `mlp`."""

import numpy as np

from theory import estimate_rademacher

from .measuring import Sampled

_ROWS = np.random.default_rng(0).standard_normal((256, 16))


class Rademacher(Sampled):
    param_names = ("model",)
    params = (["linear", "mlp"],)

    def time_estimate(self, model: str) -> None:
        estimate_rademacher(model, _ROWS, B=1, draws=256 if model == "linear" else 2, steps=2, device="cpu")
