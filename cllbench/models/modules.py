"""Any nn.Module as a stack of one seed, through torch.func."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from cllbench.devices import tensors_of
from cllbench.models.stack import Pass, Stack, StackSpec

_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)


class ModuleStack(Stack):
    """A module returns its outputs, or a pair of those and its last hidden layer."""

    usual_chunk_rows = 256

    def __init__(
        self,
        module: nn.Module,
        input_shape: tuple[int, ...],
        outputs: int,
        spec: StackSpec,
        more: Mapping[str, Tensor] | None = None,
    ) -> None:
        """`more` are weights and buffers that a subclass uses beside the module's."""
        tensors = tensors_of(module) | dict(more or {})
        trained, fixed = (
            {name: t.expand(spec.cells, *t.shape) for name, t in tensors.items() if t.requires_grad == side}
            for side in (True, False)
        )
        super().__init__(trained, fixed, spec)
        self.module, self._input_shape, self.output_count = module, input_shape, outputs
        self.has_convolutions = any(isinstance(layer, _CONVOLUTIONS) for layer in module.modules())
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
        seen: list[tuple[nn.Module, Tensor]] = []
        with ExitStack() as hooks:
            for layer in self.module.modules() if hidden else ():
                if isinstance(layer, nn.Linear):
                    hook = layer.register_forward_pre_hook(
                        lambda layer, given: seen.append((layer, given[0]))
                    )
                    hooks.enter_context(hook)
            outputs, *returned = self._run(tensors, features)
        if not hidden:
            return outputs
        if returned:
            return outputs, returned[0]
        # After a cosine classifier or a projection head, the last nn.Linear is some other layer.
        is_classifier = seen and seen[-1][0].out_features == self.output_count
        return outputs, seen[-1][1] if is_classifier else None

    def _run(self, tensors: Mapping[str, Tensor], features: Tensor) -> tuple[Tensor, ...]:
        """Return one model's outputs on (rows, d) features, and its hidden layer if it gives one."""
        rows = features.reshape(-1, *self._input_shape)
        result = torch.func.functional_call(self.module, dict(tensors), rows)
        return tuple(result) if isinstance(result, tuple | list) else (result,)

    def _call(self, tensors: dict[str, Tensor], inputs: Tensor) -> Tensor:
        """Return every trial's outputs, (trials, rows, K+1)."""

        def one_trial(weights: dict[str, Tensor], rows: Tensor) -> Tensor:
            return self._run(weights, rows)[0]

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
