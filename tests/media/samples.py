"""Small sets of texts and pictures, for the tests of media and of encoders."""

import numpy as np
from PIL import Image

from cllbench.data.datasets.sources import open_source
from cllbench.data.datasets.splits import Task
from cllbench.data.tables.options import Reading
from cllbench.mechanism.design import Design

TOPICS = {"cards": "card lost stolen", "loans": "loan rate debt", "pay": "wage salary month"}
FILLERS = ["my", "the", "please", "today", "why", "help"]
COLOURS = {"blue": (30, 30, 200), "green": (30, 200, 30), "red": (200, 30, 30)}
QUICK = {"method": "likelihood", "model": "linear", "seeds": 1, "epochs": 15, "lr": 0.05, "L": 2}


def write_pictures(folder, size=lambda row: (8, 8), rows=36):
    generator = np.random.default_rng(0)
    for row, (name, colour) in enumerate(list(COLOURS.items()) * (rows // 3)):
        values = np.add(colour, generator.integers(-25, 25, (*size(row), 3)))
        values[0] = 0  # so that the pictures' first bytes tie
        (folder / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(values.astype(np.uint8)).save(folder / name / f"{row}.png")


def source(spec, **flags):
    return open_source(str(spec), None, Reading.of(flags), "cpu")


def split_of(found):
    task = Task(2, found.classes[-1])
    return found.split(task, found.all_rows(task), seed=0)


def draws(found):
    """Each part's rows and shown sets."""
    return [(part.rows.tolist(), part.concealed(Design(2, 1)).shown.tolist()) for part in split_of(found)]
