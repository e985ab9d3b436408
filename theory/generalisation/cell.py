"""One cell of `cllbench bounds`: four nets of one shape on the same n rows, each with its bound."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from cllbench.design import Design
from cllbench.study.store import Record
from theory.generalisation import formulas, nets
from theory.generalisation.rows import Answered
from theory.names import NET_BOUNDS

# The priors' settings were picked from at most this many, on rows that the reference bounds use too.
PRIORS_TRIED = 8
HELD_OUT_SHARE = 0.2
# About how many noisy nets measure a rate. Their sampling error should be small beside that of the rows.
NETS_DRAWN = 2_000_000
_MOST_DRAWS = 100


class NetBounds:
    """`test` holds the test rows' inputs and true classes. They score a finished net, and choose nothing."""

    def __init__(
        self,
        model: str,
        design: Design,
        largest_norm: float,
        rows: Answered,
        test: tuple[Tensor, Tensor],
        delta: float,
        seed: int,
    ) -> None:
        self.design, self.largest_norm, self.rows, self.delta = design, largest_norm, rows, delta
        self.widths = nets.widths_of(model, rows.x.shape[1], design.K)
        self.test_x, self.test_y = test
        self.generator = torch.Generator(rows.x.device).manual_seed(seed)

    def record(self, tick: Callable[[], None] = lambda: None) -> Record:
        found, ways = {}, (self._paper, self._blank_prior, self._learned_prior, self._held_out)
        for name, way in zip(NET_BOUNDS, ways, strict=True):
            found[name] = way()
            tick()
        return found

    def _blank_prior(self) -> Record:
        return self._pac_bayes(nets.blank_prior(self.widths, self.rows.x.device), self.rows)

    def _learned_prior(self) -> Record:
        half = len(self.rows) // 2
        layers = nets.train_on_likelihood(self.widths, self.rows[:half], self.generator)
        return self._pac_bayes(nets.prior_around(layers), self.rows[half:])

    def _paper(self) -> Record:
        rows = self.rows
        *hidden, last = layers = nets.train_on_risk(self.widths, rows, self.generator)
        norms = [*(float(layer.norm()) for layer in hidden), float(last.norm(dim=1).max())]
        risk = float(nets.square_risk(nets.outputs_of(layers, rows.x), rows.vectors))
        # An output's term is |t| + |1 − t| times as steep as φ, which is c_ij.
        weights = rows.vectors.abs() + (1 - rows.vectors).abs()
        weighted = (rows.x.square().sum(1) @ weights.square()).sqrt().double().cpu().numpy()
        value = formulas.paper_bound(
            self.design, risk, norms, weighted, self.largest_norm, len(rows), self.delta
        )
        return {"value": value, "test_error": self._test_error(layers), "rows": len(rows)}

    def _pac_bayes(self, prior: nets.NoisyNet, rows: Answered) -> Record:
        n, delta = len(rows), self.delta / PRIORS_TRIED
        net = nets.train_posterior(prior, rows, delta, self.generator)
        kl, draws = max(float(net.divergence_from(prior)), 0.0), _draws(NETS_DRAWN, n)
        rate = net.mean_cost(rows.x, rows.caught, draws, self.generator)
        wrong = self.test_y[:, None] != torch.arange(self.design.K + 1, device=rows.x.device)
        return {
            "value": formulas.pac_bayes_bound(self.design, rate, draws, kl, n, delta),
            "test_error": net.mean_cost(
                self.test_x, wrong, _draws(NETS_DRAWN // 10, len(wrong)), self.generator
            ),
            "rows": n,
            "caught_rate": rate,
            "kl": kl,
        }

    def _held_out(self) -> Record:
        n = math.ceil(HELD_OUT_SHARE * len(self.rows))
        layers, held = nets.train_on_likelihood(self.widths, self.rows[:-n], self.generator), self.rows[-n:]
        caught = int(held.caught.T.gather(0, nets.outputs_of(layers, held.x).argmax(0)[None]).sum())
        return {
            "value": formulas.held_out_bound(self.design, caught, n, self.delta),
            "test_error": self._test_error(layers),
            "rows": n,
            "caught_rate": caught / n,
        }

    def _test_error(self, layers: nets.Layers) -> float:
        return float((nets.outputs_of(layers, self.test_x).argmax(0) != self.test_y).double().mean())


def _draws(nets_in_all: int, rows: int) -> int:
    return min(math.ceil(nets_in_all / rows), _MOST_DRAWS)
