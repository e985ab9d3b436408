"""The method `cllbench` with a convolutional net: a graph on the hidden layer too, and a strong view."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from cllbench.data.features.images import PixelScale, distort
from cllbench.methods.diffusion import Diffusion
from cllbench.methods.neighbours import DIMENSIONS, principal_components, unit_spread
from cllbench.methods.objective import Batch, Context, Member
from cllbench.methods.softmax import cross_entropy_into

# Tone may tell some classes apart, so it changes less than in `cllbench.augment`.
_TONE = 0.4
# The share of a row's running posterior that each epoch replaces, and the power that sharpens it.
_RENEWAL, _SHARPNESS = 0.3, 3


def cllbench_objective(members: Sequence[Member[None]], context: Context) -> Diffusion:
    convolves = context.stack.has_convolutions and context.black_and_white is not None
    return (ImageDiffusion if convolves else Diffusion)(members, context)


class ImageDiffusion(Diffusion):
    """The model sees each row twice: as it comes, and distorted and mixed with another row.

    The first view has the loss of `Diffusion`. The second learns the row's running posterior, sharpened, and
    mixed as the images are. A module's stack has one seed, so all its trials share both views.
    """

    def __init__(self, members: Sequence[Member[None]], context: Context) -> None:
        super().__init__(members, context)
        assert context.black_and_white is not None
        self.stack, self.scale = context.stack, PixelScale(*context.black_and_white[0])
        self.state["running"] = normalize(self.state["weights"], p=1, dim=-1)
        self.state["strong weight"], self.epochs = self.trust.new_zeros(()), context.recipe.epochs
        starts = np.linspace(1, context.recipe.epochs, self.options.image_rounds, endpoint=False)
        self.round_of_epoch = {epoch: count for count, epoch in enumerate(np.unique(starts.astype(int)), 1)}

    def begin_epoch(self, epoch: int, stage: int = 0) -> None:
        # Early posteriors hardly know the sensitive class, and learning them in full can lose it for good.
        self.state["strong weight"].fill_(self.options.strong_weight * min(1, 2 * epoch / self.epochs))
        if epoch in self.round_of_epoch:
            outputs, hidden = self._outputs_and_hidden()
            points = unit_spread(principal_components(hidden - hidden.mean(1, keepdim=True), DIMENSIONS))
            # The net keeps improving, so only its latest beliefs are kept.
            self._diffuse(
                outputs, self.round_of_epoch[epoch], self.options.hidden_weight * points, averages=False
            )

    def inputs(self, batch: Batch) -> Tensor:
        features = batch.inputs[0]
        shares = self._shares(len(features)).uniform_(0, self.options.mixup)
        strong = self.scale.features(distort(self.scale.images(features), tone=_TONE))
        views = self.scratch.get("views", (1, 2 * len(features), features.shape[1]))
        torch.cat([features, strong.lerp(strong.roll(1, 0), shares[:, None])], out=views[0])
        return views

    def step(self, outputs: Tensor, batch: Batch, gradient: Tensor, totals: Tensor) -> None:
        (first, second), (first_gradient, second_gradient) = outputs.chunk(2, -1), gradient.chunk(2, -1)
        targets = self._targets(first, batch)
        places = batch.indices[..., None].expand_as(targets.mT)
        running = self.state["running"].gather(2, places).lerp_(targets.mT, _RENEWAL)
        self.state["running"].scatter_(2, places, running)
        sharpened = normalize(running**_SHARPNESS, p=1, dim=-1).mT
        mixed = sharpened.lerp(sharpened.roll(1, -1), self._shares(first.shape[-1]))
        totals[0] = cross_entropy_into(first_gradient, first, targets)
        totals[0] += self.state["strong weight"] * cross_entropy_into(second_gradient, second, mixed)
        second_gradient *= self.state["strong weight"]

    def _shares(self, rows: int) -> Tensor:
        """Return how much of the row before it is mixed into each row's second view, in this step."""
        return self.scratch.get("shares", (rows,))

    def _outputs_and_hidden(self) -> tuple[Tensor, Tensor]:
        """Return (rates, cells, K+1, n) outputs, and a hidden layer (trials, n, any) that may be empty."""
        stack, found = self.stack, []
        tensors = stack.shaped(stack.weights | stack.buffers)
        for trial in range(stack.trials):
            weights = {name: tensor[trial] for name, tensor in tensors.items()}
            chunks = self.rows.features[0].split(stack.chunk_rows)
            pairs = [stack.apply(weights, chunk, training=False, hidden=True) for chunk in chunks]
            hidden = [outputs[:, :0] if layer is None else layer.flatten(1) for outputs, layer in pairs]
            found.append(
                (torch.cat([outputs for outputs, _ in pairs]).T, torch.cat(hidden).nan_to_num(0, 0, 0))
            )
        outputs, layers = map(torch.stack, zip(*found, strict=True))
        return outputs.unflatten(0, (stack.spec.rates, -1)), layers
