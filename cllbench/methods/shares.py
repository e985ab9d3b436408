"""The share of each class, estimated from the answers."""

import numpy as np

from cllbench.labels import ConcealedLabels


def class_shares(labels: ConcealedLabels) -> np.ndarray:
    """(K+1,): Lemma 2's estimates, shrunk towards equal shares as far as noise explains their spread."""
    K, n, rho = labels.K, len(labels), labels.K / labels.L
    even = 1 / (K + 1)
    estimates = rho * np.bincount(labels.answers, minlength=K + 1)[:K] / n
    noise = (rho - 1) * even / n + 1e-12
    spread = (max(estimates.var(ddof=1) - noise, 0) if K > 1 else 0) + (0.1 * even) ** 2
    others = estimates.mean() + (estimates - estimates.mean()) * spread / (spread + noise) + 1e-9

    # The sensitive share is what the others leave, so it bears the noise of all K.
    excess = 1 - estimates.sum() - even
    spread = max(spread, excess**2 - 2 * K * noise)
    sensitive = np.clip(even + excess * spread / (spread + K * noise), 0.2 * even if rho > 1 else 1e-4, 0.99)
    return np.append(others / others.sum() * (1 - sensitive), sensitive)
