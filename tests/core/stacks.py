"""Building a stack, or one objective, without a grid."""

from dataclasses import replace

import numpy as np
import torch

from cllbench.methods.objective import Batch, Context
from cllbench.methods.registry import METHODS
from cllbench.models.registry import Architecture, build_stack
from cllbench.models.stack import CellRows, StackSpec
from cllbench.training.recipe import Recipe
from cllbench.training.selection import HeldOut
from cllbench.training.trainer import Training


def training_of(architecture, members, recipe, *, monitored=False):
    """Each member is evaluated on its own training rows. In images, 0 is black and 1 is white."""
    if len(shape := architecture.input_shape) == 3:
        extremes = np.stack([np.zeros(shape, np.float32), np.ones(shape, np.float32)])
        members = [replace(member, black_and_white=extremes) for member in members]
    held_out = [HeldOut(member.features, member.labels) for member in members]
    return Training(architecture, members, held_out, recipe, held_out if monitored else None)


def step_of(objective, outputs, batch):
    """The value and gradient of one step."""
    gradient, totals = torch.empty_like(outputs), torch.zeros(2, *outputs.shape[:2])
    with torch.no_grad():
        objective.step(outputs, batch, gradient, totals)
    return totals[0], gradient


def objective_of(name, phi, labels):
    """A function from (n, K+1) outputs to the method's value and gradient on all rows."""
    member = METHODS[name].member(torch.zeros(len(labels), 1), labels, phi)
    stack = build_stack(Architecture("linear", (1,), labels.K + 1), StackSpec(1, 1, torch.device("cpu")), [0])
    rows = CellRows(stack, [member.features])
    objective = member.loss.objective([member], Context(stack, rows, Recipe()))

    def step(outputs):
        batch = Batch(torch.arange(len(labels))[None], rows.tables)
        value, gradient = step_of(objective, outputs.detach().float().T.contiguous()[None, None], batch)
        return value[0, 0].double(), gradient[0, 0].T.double()

    return step
