"""`linear` and `mlp` as stacks: one batched matrix product a layer, differentiated by hand."""

from collections.abc import Mapping

import torch
from torch import Tensor

from cllbench.models.stack import Backward, Stack, StackSpec


def initial_weights(features: int, width: int | None, outputs: int) -> dict[str, Tensor]:
    """The law of nn.Linear's. The first layer's bias is its last column, which meets a constant input."""

    def uniform(fan_in: int, *shape: int) -> Tensor:
        return (2 * torch.rand(shape) - 1) / fan_in**0.5

    if width is None:
        return {"first": uniform(features, outputs, features + 1)}
    return {
        "first": uniform(features, width, features + 1),
        "last": uniform(width, outputs, width),
        "bias": uniform(width, outputs, 1),
    }


def layer_norms(weights: Mapping[str, Tensor]) -> list[float]:
    """The hidden layer's Frobenius norm and the last's largest row norm, each with its bias as a column."""
    if "last" not in weights:
        return [float(weights["first"].norm(dim=1).max())]
    last = torch.cat([weights["last"], weights["bias"]], dim=1)
    return [float(weights["first"].norm()), float(last.norm(dim=1).max())]


class DenseStack(Stack):
    def __init__(self, weights: Mapping[str, Tensor], spec: StackSpec) -> None:
        super().__init__(weights, {}, spec)
        self._layers, self._layer_gradients = self.shaped(self.weights), self.shaped(self.gradients)
        is_x86 = spec.device.type == "cpu" and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
        self._has_onednn = is_x86 and spec.dtype == torch.float32 and torch.backends.mkldnn.is_available()

    def forward(self, inputs: Tensor) -> tuple[Tensor, Backward]:
        extended, hidden, outputs = self._pass(inputs)

        def backward(gradient: Tensor) -> None:
            gradient = gradient.flatten(0, 1)
            if hidden is not None:
                self._layer_gradients["bias"].copy_(gradient.sum(-1, keepdim=True))
                self._product(gradient, hidden.mT, into=self._layer_gradients["last"])
                gradient = self._product(self._layers["last"].mT, gradient)
                torch.ops.aten.threshold_backward.grad_input(gradient, hidden, 0, grad_input=gradient)
            self._product(gradient, extended, into=self._layer_gradients["first"])

        return outputs, backward

    def evaluate(self, inputs: Tensor) -> Tensor:
        return self._pass(inputs)[2]

    def _pass(self, inputs: Tensor) -> tuple[Tensor, Tensor | None, Tensor]:
        extended = torch.nn.functional.pad(inputs, (0, 1), value=1.0).to(self.spec.dtype)
        extended = extended.flatten(0, 1) if inputs.ndim == 4 else extended
        hidden, outputs = None, self._product(self._layers["first"], extended.mT)
        if "last" in self._layers:
            hidden = outputs.relu_()
            outputs = self._product(self._layers["last"], hidden).float().add_(self._layers["bias"])
        return extended, hidden, outputs.float().unflatten(0, (self.spec.rates, self.spec.cells))

    def _product(self, left: Tensor, right: Tensor, into: Tensor | None = None) -> Tensor:
        if right.ndim == 2 and self._has_onednn and not torch.compiler.is_compiling():
            # With one input for all trials, the stack is one tall product. oneDNN's is twice as fast as MKL's
            # on AMD processors, and sums each element in an order that does not depend on the height.
            product = torch.ops.mkldnn._linear_pointwise(left.flatten(0, 1), right.T, None, "none", [], "")
            product = product.unflatten(0, left.shape[:2])
            return product if into is None else into.copy_(product)
        # BLAS shares a lone product among threads and so sums it in another order than one in a batch.
        batch = max(self.trials, 2) if left.is_cpu else self.trials
        left, right = (side.to(self.spec.dtype).expand(batch, -1, -1) for side in (left, right))
        if into is not None and into.is_contiguous() and (len(into), into.dtype) == (batch, left.dtype):
            return torch.bmm(left, right, out=into)
        product = torch.bmm(left, right)[: self.trials]
        return product if into is None else into.copy_(product)
