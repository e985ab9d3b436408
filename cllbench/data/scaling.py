"""Feature scaling, fitted on training rows alone."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Scaling:
    centre: np.ndarray
    multiplier: np.ndarray

    @classmethod
    def fit(cls, features: np.ndarray, *, pixels: bool = False) -> "Scaling":
        """Centre each column, then scale a table by column and pixels by one number."""
        present = ~np.isnan(features)
        counts = np.maximum(present.sum(0), 1)
        centre = (features.sum(0, dtype=np.float64, where=present) / counts).astype(features.dtype)
        centred = features - centre
        centred[~present] = 0
        variance = np.einsum("ij,ij->j", centred, centred, dtype=np.float64) / counts
        if pixels:
            variance[:] = variance.mean()
        # Training says nothing about a column that never varied, so it is switched off.
        varies = variance > (8 * np.finfo(np.float64).eps * centre.astype(np.float64)) ** 2
        multiplier = np.divide(1, np.sqrt(variance), out=np.zeros_like(variance), where=varies)
        return cls(centre, multiplier.astype(features.dtype))

    def apply(self, features: np.ndarray) -> np.ndarray:
        """Scaled float32 features, with the training mean in each empty cell."""
        scaled = np.subtract(features, self.centre, dtype=self.centre.dtype)
        scaled *= self.multiplier
        scaled[np.isnan(scaled)] = 0
        return scaled.astype(np.float32, copy=False)
