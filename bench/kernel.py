"""The losses, forward and backward in float32, against their plain forms."""

from collections.abc import Callable
from functools import partial

import torch
from torch.nn import functional as F

from bench.baselines import PHI, candidates, plain_likelihood, plain_risk
from bench.timing import medians, table
from cllbench import conceal, concealed_risk, likelihood_loss

SHAPES = ((1_024, 10), (65_536, 10), (65_536, 100))


def kernel_table(device: torch.device) -> str:
    heading = (
        "rows × outputs",
        "loss",
        "L",
        "ms",
        "speed ÷ plain's",
        "time ÷ the floor's",
        "time ÷ `F.cross_entropy`'s",
    )
    return table(heading, [row for n, m in SHAPES for row in _both_sizes(n, m, device)])


def _both_sizes(n: int, outputs: int, device: torch.device) -> list[tuple[str, ...]]:
    """Each loss at L = 1 and at L = K/2."""
    pairs = zip(*(_rows(n, outputs, L, device) for L in (1, (outputs - 1) // 2)), strict=True)
    return [(*a[:2], *(f"{x}, {y}" for x, y in zip(a[2:], b[2:], strict=True))) for a, b in pairs]


def _rows(n: int, outputs: int, L: int, device: torch.device) -> list[tuple[str, ...]]:
    torch.manual_seed(0)
    f, y = (
        torch.randn(n, outputs, device=device, requires_grad=True),
        torch.randint(outputs, (n,), device=device),
    )
    labels, values, buffer = conceal(y, K=outputs - 1, L=L, seed=0), f.detach(), torch.empty_like(f)
    s, shown = labels.answers, labels.shown

    def both_passes(loss: Callable[[], torch.Tensor]) -> Callable[[], None]:
        def run() -> None:
            f.grad = None
            loss().backward()

        return run

    pairs = {
        phi: [partial(risk, f, s, L=L, phi=phi, correction="abs") for risk in (concealed_risk, plain_risk)]
        for phi in PHI
    }
    pairs["likelihood"] = [
        partial(likelihood_loss, f, s, shown),
        lambda: plain_likelihood(f, candidates(s, shown)),
    ]
    rows = []
    for name, (ours, plain) in pairs.items():
        torch.testing.assert_close(ours(), plain(), rtol=1e-4, atol=0)
        cases = {
            "ours": both_passes(ours),
            "plain": both_passes(plain),
            "floor": lambda: (values.sum(), torch.mul(values, 2, out=buffer)),
            "entropy": both_passes(lambda: F.cross_entropy(f, y)),
        }
        t = medians(cases, device)
        ratios = t["plain"] / t["ours"], t["ours"] / t["floor"], t["ours"] / t["entropy"]
        rows.append(
            (f"{n:,} × {outputs}", name, str(L), f"{t['ours'] * 1e3:.3g}", *(f"{r:.3g}" for r in ratios))
        )
    return rows
