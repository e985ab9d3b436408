"""What an answer gives away. Apart from labels.py, so that a report need not import torch."""


def sensitive_given_none(share: float, *, K: int, L: int) -> float:
    """P(cl | none), where `share` is P(cl): what the answer "none" gives away."""
    none = share + (1 - share) * (1 - L / K)
    return share / none if none > 0 else 0.0
