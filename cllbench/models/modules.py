"""Any nn.Module as a stack, through torch.func and autograd."""

import torch
from torch import Tensor, nn

from cllbench.models.stack import Backward, Stack, StackSpec


class ModuleStack(Stack):
    chunk_rows = 256

    def __init__(
        self, module: nn.Module, input_shape: tuple[int, ...], outputs: int, spec: StackSpec
    ) -> None:
        tensors = dict(module.named_parameters()) | dict(module.named_buffers())
        trained = {name: tensor for name, tensor in tensors.items() if tensor.requires_grad}
        super().__init__(trained, {name: t for name, t in tensors.items() if name not in trained}, spec)
        self._module, self._input_shape, self._outputs = module, input_shape, outputs

    def forward(self, inputs: Tensor) -> tuple[Tensor, Backward]:
        self._module.train()
        with torch.enable_grad():
            leaves = {
                name: view.detach().requires_grad_() for name, view in self.shaped(self.weights).items()
            }
            outputs = self._call(leaves, inputs)

        def backward(gradient: Tensor) -> None:
            gradients = torch.autograd.grad(outputs, list(leaves.values()), gradient, materialize_grads=True)
            for view, computed in zip(self.shaped(self.gradients).values(), gradients, strict=True):
                view.copy_(computed)

        return outputs.detach(), backward

    def evaluate(self, inputs: Tensor) -> Tensor:
        self._module.eval()
        with torch.no_grad():
            return self._call(self.shaped(self.weights), inputs)

    def _call(self, weights: dict[str, Tensor], inputs: Tensor) -> Tensor:
        def one_trial(tensors: dict[str, Tensor], rows: Tensor) -> Tensor:
            return torch.func.functional_call(self._module, tensors, rows.unflatten(1, self._input_shape))

        tensors, own_inputs = weights | self.shaped(self.buffers), inputs.ndim == 4
        inputs = inputs.flatten(0, 1) if own_inputs else inputs
        lowered = self.spec.dtype != torch.float32
        with torch.autocast("cuda" if inputs.is_cuda else "cpu", torch.bfloat16, enabled=lowered):
            if self.trials == 1:
                only = {name: tensor[0] for name, tensor in tensors.items()}
                outputs = one_trial(only, inputs[0] if own_inputs else inputs)[None]
            else:
                every_trial = torch.func.vmap(one_trial, (0, 0 if own_inputs else None), randomness="same")
                outputs = every_trial(tensors, inputs)
        # On a GPU a wrong width would only show as a device assertion, which ends every later job too.
        if outputs.shape[1:] != (expected := (inputs.shape[-2], self._outputs)):
            raise ValueError(f"the model must return shape {expected}, got {tuple(outputs.shape[1:])}")
        return outputs.float().mT.contiguous().unflatten(0, (self.spec.rates, self.spec.cells))
