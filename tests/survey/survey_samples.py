"""A small made-up population whose classes are easy to learn, and ways to drive the commands."""

import numpy as np
import pandas as pd

from cllbench import conceal

LABELS = ["asthma", "back pain", "Migräne"]
SENSITIVE = "depression"
NAMES = np.array([*LABELS, SENSITIVE], dtype=object)
_CENTRES = np.array([[0, 0], [5, 0], [0, 5], [5, 5]])


def people(n, seed=0):
    """Their features, and their true classes in 0..3."""
    random = np.random.default_rng(seed)
    y = random.integers(4, size=n)
    frame = pd.DataFrame((_CENTRES[y] + random.normal(size=(n, 2))).round(2), columns=["sleep", "pain"])
    return frame.assign(region=random.choice(["north", "south"], n)), y


def filled_sheet(n=300, L=2, seed=0):
    frame, y = people(n, seed)
    labels = conceal(y, K=3, L=L, seed=seed)
    frame.insert(0, "id", np.arange(1, n + 1))
    for place, codes in enumerate(np.nonzero(labels.shown)[1].reshape(n, L).T):
        frame[f"shown_{place + 1}"] = NAMES[codes]
    return frame.assign(answer=np.where(labels.answers == 3, "none", NAMES[labels.answers])), y


def read(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)
