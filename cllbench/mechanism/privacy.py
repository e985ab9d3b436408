"""What a response reveals about the sensitive class, and the randomised responses that reveal as much.

A function of a design is also its method, and takes the mechanism from its likelihoods.
"""

import math
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from cllbench.mechanism.design import Design

_ROUNDING = 1e-15
_LEAST_CHANCE = 1e-12


def sensitive_given_none(design: "Design", sensitive_share: float) -> float:
    """Return P(cl | none). With unequal chances it takes the harmless classes as equally common."""
    from_sensitive = 1 - design.guess_rates().sum()
    none = from_sensitive - (1 - sensitive_share) * design.named_rates().mean()
    return float(min(1, sensitive_share * from_sensitive / none)) if none > _LEAST_CHANCE else 0.0


def sensitive_posteriors(
    design: "Design", priors: np.ndarray, answers: np.ndarray, shown: np.ndarray | None
) -> np.ndarray:
    """Return P(cl | response) as (n,), from each row's (n, K+1) class probabilities before it."""
    joint = design.likelihoods(answers, shown) * np.maximum(priors, np.finfo(np.float32).tiny)
    return joint[:, -1] / joint.sum(1)


def worst_posterior(design: "Design", shares: np.ndarray, *, recorded: bool = True) -> float:
    """Return the largest P(cl | response), for (K+1,) class shares.

    With the shown set it follows "none" to a set of the largest size that holds the commonest labels.
    """
    if not recorded and shares[-1]:
        joint = design.transition(np.arange(design.K + 1)) * shares
        return float((joint[:, -1] / joint.sum(1).clip(min=np.finfo(float).tiny)).max())
    size = design.sizes[-1]
    possible, ruled_out = design.likelihood_weights(0.0, size)
    harmless = np.sort(shares[:-1])[::-1]
    total = possible * (shares[-1] + harmless[size:].sum()) + ruled_out * harmless[:size].sum()
    return float(possible * shares[-1] / total) if shares[-1] else 0.0


def odds_limit(design: "Design", *, recorded: bool) -> float:
    """Return the most by which one response can multiply anyone's odds of being sensitive. It may be inf."""
    if recorded:
        possible, ruled_out = design.likelihood_weights(0.0, design.sizes[-1])
    else:
        after_none = design.transition(np.array([design.K]))[0]
        possible, ruled_out = after_none[-1], after_none[:-1].min()
    return float(possible / ruled_out) if ruled_out > _ROUNDING else math.inf


def epsilon(design: "Design") -> float | None:
    """Return the ε of randomised response, or None for any other design."""
    if design.sizes != (design.K,) or design.evasive or not design.careless:
        return None
    # Rounding gives back the ε that the rate was made from.
    return float(f"{math.log(odds_limit(design, recorded=True)):.9g}")


def careless_rate_at(epsilon: float, K: int) -> float:
    """Return the share of random answers that makes randomised response ε-locally private."""
    return (K + 1) / (math.exp(epsilon) + K)


def careless_rate_for(design: "Design", posterior: float, design_posterior: float) -> float:
    """Return the careless rate whose worst posterior is `posterior`, given the design's own, at L = K."""
    possible, ruled_out = design.likelihood_weights(0.0, design.K)
    # Posterior odds are the prior's times the ratio of the two weights, which is 1 + (K+1)(1 − β)/β.
    above = possible * posterior * (1 - design_posterior)
    below = ruled_out * design_posterior * (1 - posterior)
    return (design.K + 1) * below / (design.K * below + above)


def forced_responses(design: "Design", shares: np.ndarray) -> tuple["Design", "Design"]:
    """Return two designs with this one's worst posterior, in which a coin forces some of the answers.

    The first asks for the class, and forces a random one. The second asks only whether a respondent is in
    the sensitive class, and forces a yes, which is its "none".
    """
    posterior, share = worst_posterior(design, shares), shares[-1]
    coin = type(design)(design.K, design.K, careless=0.5)
    forced_yes = float(share * (1 - posterior) / (posterior * (1 - share)))
    forced_any = careless_rate_for(coin, posterior, worst_posterior(coin, shares))
    return coin.with_errors(0.0, forced_any), type(design)(1, 1, evasive=forced_yes)
