"""The share of each class, estimated from the answers."""

import numpy as np

from cllbench.labels import ConcealedLabels

# Keeps every share and every divisor above zero.
_TINY = 1e-12


def class_shares(labels: ConcealedLabels) -> np.ndarray:
    """(K+1,): Lemma 2's estimates, shrunk towards equal shares as far as noise explains their spread."""
    K, n, rho = labels.K, len(labels), labels.K / labels.L
    even = 1 / (K + 1)
    estimates = rho * np.bincount(labels.answers, minlength=K + 1)[:K] / n
    # Two variances: of an estimate about its class's true share, and of the true shares about their mean.
    noise = (rho - 1) * even / n
    spread = (max(estimates.var(ddof=1) - noise, 0) if K > 1 else 0) + (0.1 * even) ** 2
    others = estimates.mean() + (estimates - estimates.mean()) * spread / (spread + noise) + _TINY

    # The sensitive share is what the others leave, so it bears the noise of all K and may come out negative.
    excess, noise = 1 - estimates.sum() - even, K * noise
    spread = max(spread, excess**2 - 2 * noise)
    least = min(0.2 * even, noise**0.5) + _TINY
    sensitive = np.clip(even + excess * spread / (spread + noise), least, 1 - least)
    return np.append(others / others.sum() * (1 - sensitive), sensitive)
