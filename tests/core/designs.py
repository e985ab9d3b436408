"""General designs, and the law of a response written out outcome by outcome."""

from collections import Counter
from itertools import combinations, permutations, product

import numpy as np
import pytest

from cllbench import ConcealedLabels, Design

K = 4
CLASSES = np.arange(K + 1)
BOTH = {"evasive": 0.2, "careless": 0.15}
DESIGNS = {
    "paper": {"L": 2},
    "sizes": {"L": [1, 2, 2, 4]},
    "chances": {"L": 2, "chances": [0.2, 0.3, 0.6, 0.9]},
    "evasive": {"L": 1, "evasive": 0.2},
    "careless": {"L": 1, "careless": 0.15},
    "sizes, both errors": {"L": [1, 2, 2, 4], **BOTH},
    "chances, both errors": {"L": 2, "chances": [0.1, 0.3, 0.6, 1.0], **BOTH},
    "randomised response": {"L": K, "careless": 0.5},
}
every_design = pytest.mark.parametrize("stated", DESIGNS.values(), ids=DESIGNS)


def law_of_sets(L, chances=None, **_):
    law = Counter()
    if chances is None:
        sizes = np.atleast_1d(L)
        for size in sizes:
            sets = list(combinations(range(K), size))
            law.update(dict.fromkeys(sets, 1 / len(sets) / len(sizes)))
        return law
    # Every chance is a multiple of 0.1, so ten starting points stand for all.
    orders = list(permutations(range(K)))
    for order, start in product(orders, np.arange(0.05, 1, 0.1)):
        ends = np.cumsum([chances[j] for j in order])
        law[tuple(sorted(order[np.searchsorted(ends, start + i)] for i in range(L)))] += 0.1 / len(orders)
    return law


def chance_of_answer(answer, y, chosen, evasive=0.0, careless=0.0, **_):
    attentive = {y: 1 - evasive, K: evasive}.get(answer, 0) if y in chosen else answer == K
    return (1 - careless) * attentive + careless / (len(chosen) + 1)


def outcomes(stated):
    """Every response as labels, the chance of its set, and by class the chance of its answer."""
    rows = [(chosen, answer, p) for chosen, p in law_of_sets(**stated).items() for answer in (*chosen, K)]
    shown = np.array([[j in chosen for j in range(K)] for chosen, _, _ in rows])
    labels = ConcealedLabels([answer for _, answer, _ in rows], shown=shown, design=Design(K, **stated))
    given_set = [
        [chance_of_answer(answer, y, chosen, **stated) for y in CLASSES] for chosen, answer, _ in rows
    ]
    return labels, np.array([p for *_, p in rows]), np.array(given_set, dtype=float)
