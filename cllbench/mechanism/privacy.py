"""What a response reveals about the sensitive class, and the randomised responses that reveal as much.

Each function is a method of `Design`, and takes the mechanism from its likelihoods.
"""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from cllbench.mechanism.design import Design


def sensitive_posteriors(
    design: "Design", priors: np.ndarray, answers: np.ndarray, shown: np.ndarray | None
) -> np.ndarray:
    """Return P(cl | response) as (n,), from each row's (n, K+1) class probabilities before it."""
    joint = design.likelihoods(answers, shown) * np.maximum(priors, np.finfo(np.float32).tiny)
    return joint[:, -1] / joint.sum(1)


def worst_posterior(design: "Design", shares: np.ndarray) -> float:
    """Return the largest P(cl | answer, shown set), for (K+1,) class shares.

    It follows "none" to a set of the largest size that holds the commonest labels.
    """
    size = design.sizes[-1]
    possible, ruled_out = design.likelihood_weights(0.0, size)
    harmless = np.sort(shares[:-1])[::-1]
    total = possible * (shares[-1] + harmless[size:].sum()) + ruled_out * harmless[:size].sum()
    return float(possible * shares[-1] / total) if shares[-1] else 0.0


def careless_rate_for(design: "Design", posterior: float, design_posterior: float) -> float:
    """Return the careless rate whose worst posterior is `posterior`, given the design's own, at L = K."""
    possible, ruled_out = design.likelihood_weights(0.0, design.K)
    # Posterior odds are the prior's times the ratio of the two weights, which is 1 + (K+1)(1 − β)/β.
    above, below = (
        possible * posterior * (1 - design_posterior),
        ruled_out * design_posterior * (1 - posterior),
    )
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
