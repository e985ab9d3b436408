"""Any nn.Module as a stack of one seed, through torch.func; and the built-in modules `cnn` and `resnet`."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from cllbench.models.stack import Pass, Stack, StackSpec

_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)


class ModuleStack(Stack):
    usual_chunk_rows = 256

    def __init__(
        self, module: nn.Module, input_shape: tuple[int, ...], outputs: int, spec: StackSpec
    ) -> None:
        tensors = dict(module.named_parameters()) | dict(module.named_buffers())
        trained, fixed = (
            {name: t.expand(spec.cells, *t.shape) for name, t in tensors.items() if t.requires_grad == side}
            for side in (True, False)
        )
        super().__init__(trained, fixed, spec)
        self.module, self._input_shape, self.output_count = module, input_shape, outputs
        for layer in module.modules():
            if isinstance(layer, _BATCH_NORMS):
                layer.register_forward_pre_hook(_running_statistics_for_a_lone_value)
                # Under vmap it gets float32 statistics with no weight, and CUDA then refuses bfloat16.
                if self.trials > 1 and spec.dtype != torch.float32:
                    layer.register_forward_pre_hook(lambda layer, inputs: inputs[0].float())
        # It takes the stack as an argument: a bound method here would keep the stack's memory in a cycle.
        self.call = torch.compile(ModuleStack._call, dynamic=False) if spec.compile else ModuleStack._call

    def bind(self, inputs: Tensor, *, training: bool) -> Pass:
        return _ModulePass(self, inputs, training)

    def apply(self, tensors: Mapping[str, Tensor], features: Tensor, *, training: bool, hidden: bool) -> Any:
        self.module.train(training)
        seen: list[Tensor] = []
        with ExitStack() as hooks:
            for layer in self.module.modules() if hidden else ():
                if isinstance(layer, nn.Linear):
                    hooks.enter_context(
                        layer.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
                    )
            rows = features.reshape(-1, *self._input_shape)
            outputs = torch.func.functional_call(self.module, dict(tensors), rows)
        if hidden and not seen:
            raise TypeError(
                "the last hidden layer is the input of the last nn.Linear, and the model has none"
            )
        return (outputs, seen[-1]) if hidden else outputs

    def _call(self, tensors: dict[str, Tensor], inputs: Tensor) -> Tensor:
        """Return every trial's outputs, (trials, rows, K+1)."""

        def one_trial(weights: dict[str, Tensor], rows: Tensor) -> Tensor:
            return torch.func.functional_call(self.module, weights, rows.unflatten(1, self._input_shape))

        lowered = self.spec.dtype != torch.float32
        # A CUDA graph cannot hold autocast's cache.
        with torch.autocast(
            "cuda" if inputs.is_cuda else "cpu", torch.bfloat16, lowered, cache_enabled=False
        ):
            if self.trials == 1:
                return one_trial({name: tensor[0] for name, tensor in tensors.items()}, inputs[0])[None]
            if len(inputs) == 1:
                return torch.func.vmap(one_trial, (0, None), randomness="same")(tensors, inputs[0])
            return torch.func.vmap(one_trial, randomness="same")(tensors, inputs)


def _running_statistics_for_a_lone_value(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    """One value a channel has no variance. The next pass puts the layer back in training."""
    if inputs[0].numel() == inputs[0].shape[1]:
        layer.training = False


class _ModulePass(Pass):
    def __init__(self, stack: ModuleStack, inputs: Tensor, training: bool) -> None:
        self._stack, self._inputs, self._training = stack, inputs, training
        shape = stack.spec.rates, stack.spec.cells, stack.output_count, inputs.shape[1]
        self.outputs = stack.scratch.get("outputs", shape)
        if training:
            self.gradient = stack.scratch.get("gradient", shape)
        self._weights, self._buffers = stack.shaped(stack.weights), stack.shaped(stack.buffers)
        self._gradients = list(stack.shaped(stack.gradients).values())

    def forward(self) -> None:
        self._stack.module.train(self._training)
        with torch.set_grad_enabled(self._training):
            leaves = {name: w.detach().requires_grad_(self._training) for name, w in self._weights.items()}
            outputs = self._stack.call(self._stack, leaves | self._buffers, self._inputs)
        # On a GPU a wrong width would only show as a device assertion, which ends every later job too.
        expected = self._inputs.shape[1], self._stack.output_count
        if outputs.shape[1:] != expected:
            raise ValueError(f"the model must return shape {expected}, got {tuple(outputs.shape[1:])}")
        self.outputs.flatten(0, 1).copy_(outputs.detach().mT)
        self._graph = (outputs, list(leaves.values())) if self._training else None

    def backward(self) -> None:
        assert self._graph
        (outputs, leaves), self._graph = self._graph, None
        upstream = self.gradient.flatten(0, 1).mT.to(outputs.dtype)
        computed = torch.autograd.grad(outputs, leaves, upstream, materialize_grads=True)
        for view, gradient in zip(self._gradients, computed, strict=True):
            view.copy_(gradient)


class _ChannelsLast(nn.Module):
    """Convolutions run fastest with channels innermost. `memory_format` would miss one channel."""

    def forward(self, images: Tensor) -> Tensor:
        # Under vmap, cuDNN's batch normalisation cannot take such a layout.
        if torch._C._are_functorch_transforms_active():
            return images
        return images.permute(0, 2, 3, 1).flatten(1).unflatten(1, (*images.shape[2:], -1)).permute(0, 3, 1, 2)


def cnn(shape: tuple[int, ...], outputs: int, width: int) -> nn.Module:
    """Build two 3×3 convolutions, each pooled, and then one hidden layer."""
    channels, height, breadth = shape
    return nn.Sequential(
        _ChannelsLast(),
        nn.Conv2d(channels, 16, 3, padding=1),
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, padding=1),
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Dropout(0.25),
        nn.Linear(32 * (height // 4) * (breadth // 4), width),
        nn.ReLU(),
        nn.Linear(width, outputs),
    )


def resnet(shape: tuple[int, ...], outputs: int, depth: int) -> nn.Module:
    """Build the CIFAR network of He et al. (2016): stages 16, 32 and 64 wide, of (depth − 2)/6 blocks."""
    layers: list[nn.Module] = [_ChannelsLast(), _normalised_convolution(shape[0], 16, 3, 1), nn.ReLU()]
    previous = 16
    for channels in (16, 32, 64):
        for _ in range((depth - 2) // 6):
            layers.append(_Residual(previous, channels))
            previous = channels
    return nn.Sequential(*layers, _MeanOverPixels(), nn.Linear(previous, outputs))


class _MeanOverPixels(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return images.mean((2, 3))


class _Residual(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = after // before
        self.branch = nn.Sequential(
            _normalised_convolution(before, after, 3, stride),
            nn.ReLU(),
            _normalised_convolution(after, after, 3, 1),
        )
        self.shortcut = nn.Identity() if stride == 1 else _normalised_convolution(before, after, 1, stride)

    def forward(self, images: Tensor) -> Tensor:
        return torch.relu(self.branch(images) + self.shortcut(images))


def _normalised_convolution(before: int, after: int, size: int, stride: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(before, after, size, stride, size // 2, bias=False), nn.BatchNorm2d(after))
