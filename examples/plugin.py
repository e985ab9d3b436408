"""A method, a model and a data set of one's own.

cllbench check --plugin examples/plugin.py
cllbench run --plugin examples/plugin.py --method smoothed,likelihood --model deep --data wine
"""

import math

from sklearn.datasets import load_wine
from torch import nn

import cllbench


@cllbench.register_method("smoothed", needs="shown")
def smoothed(outputs, batch):
    """The likelihood, with a penalty on confident predictions."""
    log_p = outputs.log_softmax(1)
    entropy = -(log_p.exp() * log_p).sum(1).mean()
    likelihood = cllbench.likelihood_loss(outputs, batch.answers, batch.shown, design=batch.design)
    return likelihood - 0.01 * entropy


@cllbench.register_model("deep")
def deep(input_shape, outputs):
    """Two hidden layers."""
    return nn.Sequential(
        nn.Flatten(),
        nn.Linear(math.prod(input_shape), 64),
        nn.ReLU(),
        nn.Linear(64, 64),
        nn.ReLU(),
        nn.Linear(64, outputs),
    )


@cllbench.register_dataset("wine")
def wine():
    """178 wines of three cultivars (Aeberhard and Forina, UCI)."""
    return load_wine(return_X_y=True)
