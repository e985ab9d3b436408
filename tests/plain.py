"""Each loss written straight from its formula, on (n, K+1) outputs, sharing no code with the package."""

import torch
from torch.nn import functional as F

PHI = {
    "square": lambda z: (1 - z) ** 2,
    "logistic": lambda z: torch.logaddexp(torch.zeros_like(z), -z),
    "hinge": lambda z: torch.relu(1 - z),
    "sigmoid": lambda z: torch.sigmoid(-z),
}


def row_losses(f, y, phi):
    if phi == "cross-entropy":
        return F.cross_entropy(f, y, reduction="none")
    return PHI[phi]((2 * F.one_hot(y, f.shape[1]) - 1) * f).mean(1)


def mean_over(values, rows):
    return values[rows].sum() / max(int(rows.sum()), 1)


def parts(f, s, L, phi, *, group_means=False):
    K = f.shape[1] - 1
    rho, answered = K / L, s < K
    as_answer, as_sensitive = row_losses(f, s, phi), row_losses(f, torch.full_like(s, K), phi)
    if group_means:
        N = rho * mean_over(as_sensitive, ~answered) - (rho - 1) * as_sensitive.mean()
        return rho * mean_over(as_answer, answered), N
    a = answered.to(f.dtype)
    return (rho * a * as_answer).mean(), ((1 - rho * a) * as_sensitive).mean()


def risk(f, s, L, phi="square", correction=None):
    P, N = parts(f, s, L, phi)
    return P + {None: N, "relu": N.relu(), "abs": N.abs()}[correction]


def candidates(s, shown):
    K = shown.shape[1]
    rows = [
        [j == answer if answer < K else j == K or not seen[j] for j in range(K + 1)]
        for answer, seen in zip(s.tolist(), shown.tolist(), strict=True)
    ]
    return torch.tensor(rows)


def likelihood(f, s, shown):
    return -(f.softmax(1) * candidates(s, shown)).sum(1).log().mean()


def objective(method, phi, f, labels):
    """The value that a method logs, and the function that its first step descends."""
    s, K, L = labels.answers, labels.K, labels.L
    rho, answered = K / L, s < K
    if method.startswith(("cl", "nnpu", "nrpr")):
        P, N = parts(f, s, L, phi, group_means="released" in method)
        if method == "nnpu":
            return P + N.relu(), -N if N < 0 else P + N
        if method == "nrpr":
            value = P + N + 1.2 * (-N).relu()
        else:
            value = P + (N.relu() if method.endswith("relu") else N.abs() if method.endswith("abs") else N)
    elif method in ("naive", "supervised"):
        value = row_losses(f, s, phi).mean()
    elif method == "answered-only":
        value = mean_over(row_losses(f, s, phi), answered)
    elif method == "area":
        hinge = PHI["hinge"]
        labelled = rho * answered * (hinge(f[torch.arange(len(f)), s]) + hinge(-f[:, K]))
        value = (K + 1) / K * labelled.mean() + (hinge(f[:, K]) + hinge(-f[:, :K]).sum(1) / K).mean()
    elif method == "forward":
        p = f.softmax(1)
        q = torch.cat([p[:, :K] / rho, 1 - (1 - p[:, K:]) / rho], dim=1)
        value = -q[torch.arange(len(f)), s].log().mean()
    elif method == "likelihood":
        value = likelihood(f, s, labels.shown)
    else:
        assert method == "proden"
        possible = candidates(s, labels.shown)
        value = -(possible / possible.sum(1, keepdim=True) * f.log_softmax(1)).sum(1).mean()
    return value, value
