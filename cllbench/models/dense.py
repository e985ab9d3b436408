"""`linear` and `mlp` as stacks: batched matrix products into fixed buffers, differentiated by hand."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from cllbench.models.stack import Pass, Stack, StackSpec

# Tensor cores want the rows of a 16-bit matrix to be whole multiples of this.
_ALIGNMENT = 8
# From so many weights on, a first layer runs on oneDNN, which on some AMD processors is twice as fast as MKL.
_LARGE_LAYER = 1 << 15

Call = Callable[[], object]


def initial_weights(
    features: int, outputs: int, width: int | None = None, layers: int = 1
) -> dict[str, Tensor]:
    """Draw weights as nn.Linear does. The first layer's bias is its last column, for a constant input."""

    def uniform(fan_in: int, *shape: int) -> Tensor:
        return (2 * torch.rand(shape) - 1) / fan_in**0.5

    if width is None:
        return {"first": uniform(features, outputs, features + 1)}
    weights = {
        "first": uniform(features, width, features + 1),
        "last": uniform(width, outputs, width),
        "bias": uniform(width, outputs, 1),
    }
    for index in range(1, layers):
        weights |= {f"middle{index}": uniform(width, width, width), f"bias{index}": uniform(width, width, 1)}
    return weights


def _later_layers(names: Collection[str]) -> list[tuple[str, str]]:
    """Return the names of the weight and the bias of each layer after the first, in order."""
    middle = [(f"middle{index}", f"bias{index}") for index in range(1, len(names) // 2)]
    return [*middle, ("last", "bias")] if "last" in names else middle


def affine_layers(weights: Mapping[str, Tensor]) -> list[tuple[Tensor, Tensor]]:
    """Return one model's (outputs, inputs) weight and (outputs,) bias, layer by layer."""
    later = [(weights[weight], weights[bias][:, 0]) for weight, bias in _later_layers(weights)]
    return [(weights["first"][:, :-1], weights["first"][:, -1]), *later]


def layer_norms(weights: Mapping[str, Tensor]) -> list[float]:
    """Return each hidden layer's Frobenius norm and the last's largest row norm, with biases as columns."""
    *hidden, last = (torch.column_stack(layer) for layer in affine_layers(weights))
    return [*(float(layer.norm()) for layer in hidden), float(last.norm(dim=1).max())]


class DenseStack(Stack):
    def __init__(self, weights: Mapping[str, Tensor], spec: StackSpec) -> None:
        super().__init__(weights, {}, spec)
        self.layers, self.layer_gradients = self.shaped(self.weights), self.shaped(self.gradients)
        width, columns = self.shapes["first"]
        self.columns = columns if spec.dtype == torch.float32 else columns + -columns % _ALIGNMENT
        # What the products read: the weights, or copies in the products' type with zeros in any new column.
        self.operands = dict(self.layers)
        if spec.dtype != torch.float32:
            self.operands = {name: torch.zeros_like(w, dtype=spec.dtype) for name, w in self.layers.items()}
            self.operands["first"] = self.operands["first"].new_zeros(self.trials, width, self.columns)
        is_x86 = spec.device.type == "cpu" and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
        is_large = spec.dtype == torch.float32 and width * columns >= _LARGE_LAYER
        self.uses_onednn = is_x86 and is_large and torch.backends.mkldnn.is_available()

    def as_inputs(self, features: Tensor) -> Tensor:
        inputs = torch.nn.functional.pad(features, (0, self.columns - features.shape[-1]))
        inputs[..., features.shape[-1]].fill_(1)
        return inputs

    def bind(self, inputs: Tensor, *, training: bool) -> Pass:
        return _DensePass(self, inputs, training)

    def apply(self, tensors: Mapping[str, Tensor], features: Tensor, *, training: bool, hidden: bool) -> Any:
        both = _outputs_and_hidden(tensors, features)
        return both if hidden else both[0]


class DenseModule(nn.Module):
    """One dense model, with the weights of a `DenseStack`, for use under autograd."""

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        super().__init__()
        self._names = list(weights)
        for name, tensor in weights.items():
            self.register_parameter(name, nn.Parameter(tensor))

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        return _outputs_and_hidden({name: getattr(self, name) for name in self._names}, features)


def _outputs_and_hidden(weights: Mapping[str, Tensor], features: Tensor) -> tuple[Tensor, Tensor]:
    *earlier, (last, last_bias) = affine_layers(weights)
    for weight, bias in earlier:
        features = (features @ weight.T + bias).relu()
    return features @ last.T + last_bias, features


class _DensePass(Pass):
    """Its views are all made here, once, so that a pass is a short list of calls."""

    def __init__(self, stack: DenseStack, inputs: Tensor, training: bool) -> None:
        self._stack, self._forward, self._backward = stack, list[Call](), list[Call]()
        spec, weights, rows = stack.spec, stack.operands, inputs.shape[1]
        shape = stack.trials, stack.shapes["last" if "last" in weights else "first"][0], rows
        outputs = stack.scratch.get("outputs", shape)
        self.outputs = outputs.unflatten(0, (spec.rates, spec.cells))

        calls, inputs = self._forward, self._cast(self._forward, "inputs", inputs)
        if spec.dtype != torch.float32:
            calls += [partial(weights[name][..., : w.shape[-1]].copy_, w) for name, w in stack.layers.items()]
        later, hidden_shape = _later_layers(weights), (*weights["first"].shape[:2], rows)
        hidden = [stack.scratch.get(f"hidden{i}", hidden_shape, spec.dtype) for i in range(len(later))]
        results = [*hidden, outputs]
        calls += self._first_layer(weights["first"], inputs.mT, results[0])
        for (weight, bias), before, after in zip(later, hidden, results[1:], strict=True):
            calls += [before.relu_, *self._product(weights[weight], before, after)]
            calls += [partial(after.add_, stack.layers[bias])]
        if not training:
            return

        calls, into, gradient = self._backward, stack.layer_gradients, stack.scratch.get("gradient", shape)
        self.gradient = gradient.view_as(self.outputs)
        upstream = self._cast(calls, "gradient", gradient)
        relu_gradient = torch.ops.aten.threshold_backward
        for index, (weight, bias) in reversed(list(enumerate(later))):
            calls += [partial(torch.sum, gradient, -1, keepdim=True, dtype=torch.float32, out=into[bias])]
            calls += self._product(upstream, hidden[index].mT, into[weight])
            gradient = stack.scratch.get(f"hidden gradient{index % 2}", hidden_shape, spec.dtype)
            calls += self._product(weights[weight].mT, upstream, gradient)
            calls += [partial(relu_gradient.grad_input, gradient, hidden[index], 0, grad_input=gradient)]
            upstream = gradient
        calls += self._first_layer(upstream, inputs, into["first"])

    def forward(self) -> None:
        for call in self._forward:
            call()

    def backward(self) -> None:
        for call in self._backward:
            call()

    def _cast(self, calls: list[Call], name: str, tensor: Tensor) -> Tensor:
        if tensor.dtype == self._stack.spec.dtype:
            return tensor
        copy = self._stack.scratch.get(name, tensor.shape, self._stack.spec.dtype)
        calls.append(partial(copy.copy_, tensor))
        return copy

    def _first_layer(self, left: Tensor, inputs: Tensor, out: Tensor) -> list[Call]:
        """Return the calls for each trial's product with its own group of `inputs`."""
        trials, groups = len(left), len(inputs)
        if self._stack.uses_onednn:
            if groups == 1:
                return [partial(_tall_product, left, inputs[0], out)]
            return [
                partial(_tall_product, left[t : t + 1], inputs[t % groups], out[t]) for t in range(trials)
            ]
        if groups == 1:
            return self._product(left, inputs.expand(trials, -1, -1), out)
        by_rate = zip(left.split(groups), out.split(groups), strict=True)
        return [call for part, target in by_rate for call in self._product(part, inputs, target)]

    def _product(self, left: Tensor, right: Tensor, out: Tensor) -> list[Call]:
        # BLAS treats a lone product apart from those in a batch, and may sum it in another order.
        batch = max(len(left), 2) if left.is_cpu else len(left)
        shape = batch, left.shape[1], right.shape[2]
        if out.is_contiguous() and (out.shape, out.dtype) == (shape, left.dtype):
            return [partial(torch.bmm, left, right, out=out)]
        product = self._stack.scratch.get("product", shape, left.dtype)
        return [
            partial(torch.bmm, left.expand(batch, -1, -1), right.expand(batch, -1, -1), out=product),
            partial(out.copy_, product[: len(out), :, : out.shape[2]]),
        ]


def _tall_product(left: Tensor, right: Tensor, out: Tensor) -> None:
    """Multiply by oneDNN, which sums in an order that does not depend on the height. It takes no buffer."""
    out.copy_(
        torch.ops.mkldnn._linear_pointwise(left.flatten(0, 1), right.T, None, "none", [], "").view_as(out)
    )
