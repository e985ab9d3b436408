"""Sets each estimator's price in rows beside its Cramér–Rao floor: python -m bench.cramer_rao

A floor needs a true model, so the data is `exact-softmax`. The prices are those of results/theory/floor.
"""

from itertools import combinations

import numpy as np
from scipy.special import softmax

from bench.stored import stored
from bench.timing import table
from cllbench import Design


def information(probabilities: np.ndarray, L: int, *, recorded: bool) -> np.ndarray:
    """Return the Fisher information of one response about a row's K+1 logits, as (rows, K+1, K+1)."""
    K = probabilities.shape[1] - 1
    design, sets = Design(K, L), [np.isin(np.arange(K), chosen) for chosen in combinations(range(K), L)]
    if recorded:
        answers, shown = zip(*((s, each) for each in sets for s in (*np.flatnonzero(each), K)), strict=True)
        weights = design.likelihoods(np.array(answers), np.array(shown)) / len(sets)
    else:
        weights = design.transition(np.arange(K + 1))
    total = np.zeros((len(probabilities), K + 1, K + 1))
    for of_response in weights:
        joint = probabilities * of_response
        chance = joint.sum(1, keepdims=True)
        score = joint / chance - probabilities
        total += chance[..., None] * score[:, :, None] * score[:, None]
    return total


def softmax_floor(x: np.ndarray, probabilities: np.ndarray, L: int, *, recorded: bool) -> float:
    """Return the least price in cross-entropy, for an estimator that may assume the softmax model."""
    K = probabilities.shape[1] - 1

    def of_weights(of_logits: np.ndarray) -> np.ndarray:
        # The last logit is held at 0, since a softmax ignores a common shift.
        blocks = np.einsum("ijk,ia,ib->jakb", of_logits[:, :K, :K], x, x, optimize=True)
        return blocks.reshape(K * x.shape[1], -1)

    true, concealed = (of_weights(information(probabilities, size, recorded=recorded)) for size in (K, L))
    return float(np.trace(np.linalg.solve(concealed, true)) / len(true))


def square_floor(x: np.ndarray, probabilities: np.ndarray, L: int, *, recorded: bool) -> float:
    """Return the least price in square risk, for an estimator that assumes nothing of the probabilities."""
    K = probabilities.shape[1] - 1
    hat = x @ np.linalg.pinv(x.T @ x)
    misfit = ((probabilities - hat @ (x.T @ probabilities)) ** 2).sum(1)
    # How the probabilities move with the first K logits.
    slopes = (probabilities[:, :, None] * (np.eye(K + 1) - probabilities[:, None]))[..., :K]

    def error(size: int) -> float:
        inverse = np.linalg.inv(information(probabilities, size, recorded=recorded)[:, :K, :K])
        return (hat * x).sum(1) @ (np.einsum("iaj,ijk,iak->i", slopes, inverse, slopes) + misfit)

    return float(error(L) / error(K))


FLOORS = {
    "cl": (square_floor, False),
    "cl-guided": (square_floor, True),
    "forward": (softmax_floor, False),
    "likelihood": (softmax_floor, True),
}


def prices_and_floors() -> str:
    rows = stored("theory/floor", "theory.csv")
    rows = rows[rows["n"] == rows["n"].max()].set_index(["L", "method"])
    # Imported here, since it registers its data sets.
    from bench.datasets import exact_softmax

    features, _ = exact_softmax()
    x, probabilities = np.column_stack([features, np.ones(len(features))]), softmax(np.log(4) * features, 1)
    sizes = rows.index.unique("L")
    lines = []
    for method, (floor, recorded) in FLOORS.items():
        cells = [f"`{method}`", "shown sets too" if recorded else "answers alone"]
        for L in sizes:
            row = rows.loc[L, method]
            true = (
                row["true_label_error_mean"]
                if floor is softmax_floor
                else rows.at[(L, "supervised"), "error_mean"]
            )
            cells += [
                f"{row['error_mean'] / true:.1f}",
                f"{floor(x, probabilities, L, recorded=recorded):.1f}",
            ]
        lines.append(cells)
    headings = [heading for L in sizes for heading in (f"Price at L = {L}", "Its floor")]
    return table(["Estimator", "Reads", *headings], lines)


if __name__ == "__main__":
    print(prices_and_floors())
