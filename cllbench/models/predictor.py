"""A trained model with its scaling: plain arrays, which for `linear` and `mlp` need no torch."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from scipy.special import softmax

from cllbench import compat
from cllbench.data.features.scaling import Scaling
from cllbench.errors import InputError
from cllbench.models.trees import Trees

if TYPE_CHECKING:
    from torch import Tensor

    from cllbench.models.registry import Architecture

# How scores become probabilities. Only models of format 1 have the last two.
Link = Literal["softmax", "logistic", "simplex"]

_VALUES_AT_ONCE = 1 << 22


class Layer(NamedTuple):
    weight: np.ndarray  # (outputs, inputs)
    bias: np.ndarray  # (outputs,)


class StoredModule(NamedTuple):
    """Any other model: the fields of its `Architecture`, and its weights and buffers."""

    architecture: dict[str, Any]
    seed: int  # a module may draw numbers that it keeps outside its weights
    weights: dict[str, np.ndarray]

    def scores(self, scaled: np.ndarray) -> np.ndarray:
        import torch

        from cllbench.devices import full_float32, usual_settings
        from cllbench.models.convolutional import first_cnn
        from cllbench.models.registry import MODELS, Architecture, build_stack
        from cllbench.models.stack import CellRows, StackSpec

        architecture = Architecture(**self.architecture)
        if architecture.model not in MODELS:
            raise InputError(f"the model {architecture.model!r} is not registered: load its plug-in first")
        model = MODELS[architecture.model]
        if compat.is_first_cnn(architecture.model, self.weights):
            model = replace(model, module=first_cnn)
        with usual_settings(), full_float32():
            stack = build_stack(architecture, StackSpec(1, 1, torch.device("cpu")), [self.seed], model)
            if stack.shapes != {name: array.shape for name, array in self.weights.items()}:
                raise InputError(
                    f"the model {architecture.model!r} has changed since these weights were saved"
                )
            stack.load({name: torch.tensor(array) for name, array in self.weights.items()})
            return CellRows(stack, [torch.tensor(scaled)]).outputs()[0, 0].T.double().numpy()


@dataclass(frozen=True, eq=False)
class Predictor:
    scaling: Scaling
    layers: tuple[Layer, ...]  # with a ReLU between each two; none if there is a `module` or `trees`
    link: Link = "softmax"
    temperature: float = 1.0
    module: StoredModule | None = None
    trees: Trees | None = None

    @classmethod
    def of_weights(
        cls,
        architecture: "Architecture",
        weights: Mapping[str, "Tensor"],
        seed: int,
        scaling: Scaling,
        temperature: float,
    ) -> "Predictor":
        from cllbench.models.dense import affine_layers
        from cllbench.models.registry import model_named

        if model_named(architecture.model).is_boosted:
            return cls(
                scaling, (), temperature=temperature, trees=Trees.of_weights(weights, architecture.categories)
            )
        if model_named(architecture.model).is_dense:
            layers = (Layer(w.numpy().copy(), b.numpy().copy()) for w, b in affine_layers(weights))
            return cls(scaling, tuple(layers), temperature=temperature)
        fields = {
            name: value for name, value in vars(architecture).items() if name not in ("tunable", "categories")
        }
        module = StoredModule(fields, seed, {name: t.numpy() for name, t in weights.items()})
        return cls(scaling, (), temperature=temperature, module=module)

    def scores(self, features: np.ndarray) -> np.ndarray:
        """Score unscaled features as (n, K+1). Layers use float64, so no row's class depends on others."""
        if self.trees:
            return self.trees.scores(features)
        if self.module:
            return self.module.scores(self.scaling.apply(features))
        step = max(1, _VALUES_AT_ONCE // max(max(layer.weight.shape) for layer in self.layers))
        blocks = []
        for start in range(0, len(features), step):
            values = self.scaling.apply(features[start : start + step]).astype(np.float64)
            for index, (weight, bias) in enumerate(self.layers):
                values = (np.maximum(values, 0) if index else values) @ weight.T + bias
            blocks.append(values)
        return np.concatenate(blocks)

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        if self.link != "softmax":
            return compat.model_1_probabilities(self.link, scores)
        return softmax(scores / self.temperature, axis=1)
