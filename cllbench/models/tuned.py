"""`--fine-tune`: a model that trains together with the pretrained encoder beneath it.

Its inputs are the frozen features, followed by each row's place in the data. By that place it finds the row's
text or picture, encodes it, and replaces the frozen features. So it starts as the model without fine-tuning.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from cllbench.data.features.encoding import Tunable
from cllbench.data.features.pretrained import ROWS_AT_ONCE
from cllbench.devices import tensors_of, usable_memory
from cllbench.models.modules import ModuleStack
from cllbench.models.stack import StackSpec

# How the names of the encoder's weights begin. No attribute of a module has a colon.
_ENCODER = "encoder:"
# The weights, their gradient and its copy, two moments, the best so far, and that copied out twice.
_COPIES = 8


def with_places(features: Tensor, places: np.ndarray) -> Tensor:
    return torch.column_stack([features, torch.tensor(places).to(features)])


def _places(inputs: Tensor) -> list[int]:
    return inputs[:, -1].long().tolist()


def head_and_encoder(tensors: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Part a stack's tensors, with the names that the model and the encoder each know them by."""
    head = {name: tensor for name, tensor in tensors.items() if not name.startswith(_ENCODER)}
    return head, {name.removeprefix(_ENCODER): tensors[name] for name in tensors if name not in head}


class TunedStack(ModuleStack):
    """It holds one trial, and reads each batch's places back from the device."""

    is_tuned = True
    # The more rows are sorted by length together, the less padding they need.
    usual_chunk_rows = 4096

    def __init__(
        self, head: nn.Module, tunable: Tunable, input_shape: tuple[int, ...], outputs: int, spec: StackSpec
    ) -> None:
        from cllbench.data.features.backbone import load_backbone

        medium, memory = tunable.medium, spec.memory or usable_memory(spec.device)
        assert medium.model is not None
        self._tunable, self._backbone = tunable, load_backbone(medium.model, medium.kind, medium.side)
        tensors = {_ENCODER + name: tensor for name, tensor in tensors_of(self._backbone).items()}
        super().__init__(head, input_shape, outputs, replace(spec, compile=False), tensors)
        self._activation_bytes = memory - _COPIES * sum(tensor.nbytes for tensor in self.weights.values())
        self._centre, self._multiplier = (
            torch.tensor(values[tunable.columns], dtype=torch.float32, device=spec.device)
            for values in (tunable.scaling.centre, tunable.scaling.multiplier)
        )

    def _run(self, tensors: Mapping[str, Tensor], features: Tensor) -> tuple[Tensor, ...]:
        (head, encoder), tunable = head_and_encoder(tensors), self._tunable
        items = [tunable.medium.for_model(tunable.items[place]) for place in _places(features)]
        rows = [row for row, item in enumerate(items) if item is not None]
        if tunable.medium.kind == "texts":
            rows.sort(key=lambda row: len(str(items[row])))
        features = features[:, :-1].clone()
        if rows:
            encoded = self._encoded(encoder, [items[row] for row in rows])
            features[rows, tunable.columns] = (encoded - self._centre) * self._multiplier
        return super()._run(head, features)

    def _encoded(self, weights: dict[str, Tensor], items: list[Any]) -> Tensor:
        """Encode a few rows at a time. Those for which memory is short are computed again for the gradient.

        So the gradient accumulates over the pieces, and is still that of the whole batch's loss. Averaging
        the pieces' losses would change methods such as `cl-relu`.
        """
        training, pieces, kept, piece_bytes = self.module.training, [], 0, 0.0
        # Texts come shortest first, so the last one sets the size of the largest piece.
        most_values = ROWS_AT_ONCE * self._backbone.prepare(items[-1:])[0].numel()

        def encode(weights: dict[str, Tensor], *inputs: Tensor) -> Tensor:
            return torch.func.functional_call(self._backbone.train(training), weights, inputs)

        def count(tensor: Tensor) -> Tensor:
            nonlocal kept
            kept += tensor.nbytes
            return tensor.detach()

        for start in range(0, len(items), ROWS_AT_ONCE):
            inputs = [t.to(self.spec.device) for t in self._backbone.prepare(items[start:][:ROWS_AT_ONCE])]
            # There must be room for this piece, and for one that is computed again.
            if torch.is_grad_enabled() and kept + 2 * piece_bytes > self._activation_bytes:
                pieces.append(checkpoint(encode, weights, *inputs, use_reentrant=False))
            else:
                before = kept
                with torch.autograd.graph.saved_tensors_hooks(count, torch.as_tensor):
                    pieces.append(encode(weights, *inputs))
                piece_bytes = (kept - before) * most_values / inputs[0].numel()
        return torch.cat(pieces).float()
