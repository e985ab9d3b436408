"""Boosted trees, which are kept as LightGBM's own text."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from cllbench.errors import InputError, missing_extra

Spans = Sequence[tuple[int, int]]  # where each column of categories starts and stops among the features


def lightgbm() -> Any:
    try:
        import lightgbm
    except ImportError:
        raise missing_extra("the model trees", "trees") from None
    return lightgbm


def tree_inputs(features: np.ndarray, categories: Spans) -> np.ndarray:
    """Turn each category's 0/1 features back into one code. The codes come first, and gaps stay NaN."""
    is_number, codes = np.ones(features.shape[1], bool), []
    for start, stop in categories:
        block, is_number[start:stop] = features[:, start:stop], False
        codes.append(np.where(block.any(1), block.argmax(1), np.nan))
    return np.column_stack([*codes, features[:, is_number]]) if codes else features


class Trees(NamedTuple):
    text: np.ndarray  # as bytes
    categories: Spans

    @classmethod
    def of_weights(cls, weights: Mapping[str, Any], categories: Spans) -> "Trees":
        return cls(weights["trees"].numpy(), categories)

    def scores(self, features: np.ndarray) -> np.ndarray:
        """Score unscaled features as (n, K+1)."""
        library = lightgbm()
        try:
            booster = library.Booster(model_str=self.text.tobytes().decode())
            # A forked worker would hang in a second thread.
            return booster.predict(tree_inputs(features, self.categories), raw_score=True, num_threads=1)
        except (library.basic.LightGBMError, UnicodeError) as error:
            raise InputError(f"the model's trees are damaged: {error}") from None
