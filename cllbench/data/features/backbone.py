"""A pretrained model of the transformers library as a module, from a batch to one vector a row."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
import transformers
from safetensors.torch import load_file
from torch import Tensor, nn

from cllbench.data.features.embedding import Embedding, plain_embedding, settings_in
from cllbench.data.features.pictures import Picture, as_rgb
from cllbench.data.features.pretrained import Medium, Pretrained
from cllbench.devices import full_float32, resolve_device, tensors_of, usual_settings
from cllbench.errors import InputError, describe

_MOST_TOKENS = 512
_SAFE = {"trust_remote_code": False, "local_files_only": True}


class Backbone(nn.Module):
    def prepare(self, items: Sequence[Any]) -> tuple[Tensor, ...]:
        """Return the arguments of `forward` for some texts or pictures, on the CPU."""
        raise NotImplementedError

    def train(self, mode: bool = True) -> Self:
        """Batch norm keeps its pretrained statistics, so that no row depends on those read with it."""
        super().train(mode)
        for layer in self.modules():
            if isinstance(layer, nn.modules.batchnorm._BatchNorm):
                layer.eval()
        return self


class TextBackbone(Backbone):
    def __init__(self, folder: Path, model: Any, embedding: Embedding) -> None:
        super().__init__()
        self.model = (
            model.get_encoder() if model.config.is_encoder_decoder else getattr(model, "text_model", model)
        )
        self.dense = nn.Sequential(*(_dense_layer(folder / path, kind) for path, kind in embedding.dense))
        self._embedding = embedding
        self._tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder, **_SAFE)
        self._tokenizer.pad_token = self._tokenizer.pad_token or self._tokenizer.eos_token
        self._tokenizer.padding_side = "right"
        self._length = min(
            settings_in(folder / "sentence_bert_config.json").get("max_seq_length") or _MOST_TOKENS,
            getattr(self.model.config, "max_position_embeddings", _MOST_TOKENS),
            self._tokenizer.model_max_length,
        )
        self._skipped_tokens = 0
        if embedding.prompt and not embedding.pools_prompt:
            prompt = self.prepare([""])[0][0].tolist()
            # A closing token follows the text, so it is no part of the prompt.
            self._skipped_tokens = len(prompt) - (prompt[-1] in self._tokenizer.all_special_ids)

    def prepare(self, items: Sequence[str]) -> tuple[Tensor, ...]:
        texts = [self._embedding.prompt + text for text in items]
        texts = [text.lower() for text in texts] if self._embedding.lower_case else texts
        tokens = self._tokenizer(
            texts, padding=True, truncation=True, max_length=self._length, return_tensors="pt"
        )
        return tokens["input_ids"], tokens["attention_mask"]

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        states = self.model(input_ids=ids, attention_mask=mask).last_hidden_state
        counted = (mask * (torch.arange(ids.shape[1], device=ids.device) >= self._skipped_tokens))[..., None]
        pooled = torch.cat([_pooled(mode, states, counted) for mode in self._embedding.pooling], dim=1)
        return nn.functional.normalize(self.dense(pooled), dim=1)


def _pooled(mode: str, states: Tensor, counted: Tensor) -> Tensor:
    """Pool (rows, tokens, width) states over the tokens where `counted`, (rows, tokens, 1), is 1."""
    positions = torch.arange(1, states.shape[1] + 1, device=states.device)[:, None]
    if mode in ("cls", "lasttoken"):
        chosen = (counted if mode == "cls" else counted * positions).argmax(1, keepdim=True)
        return states.take_along_dim(chosen, 1)[:, 0]
    if mode == "max":
        return states.masked_fill(counted == 0, -1e9).amax(1)
    weights = counted * positions if mode == "weightedmean" else counted
    total = weights.sum(1).clamp(min=1)
    return (states * weights).sum(1) / (total.sqrt() if mode == "mean_sqrt_len_tokens" else total)


def _dense_layer(folder: Path, activation: str) -> nn.Module:
    weights = load_file(folder / "model.safetensors")
    outputs, inputs = weights["linear.weight"].shape
    linear = nn.Linear(inputs, outputs, bias="linear.bias" in weights)
    linear.load_state_dict({name.removeprefix("linear."): tensor for name, tensor in weights.items()})
    return nn.Sequential(linear, getattr(nn, activation)())


class PictureBackbone(Backbone):
    """The class token if the model has one, else the mean over positions."""

    def __init__(self, folder: Path, model: Any, side: int | None) -> None:
        super().__init__()
        self.model, self._side = getattr(model, "vision_model", model), side
        self._processor: Any = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil", **_SAFE)
        self._has_class_token = any(
            name.endswith(("cls_token", "class_embedding")) for name, _ in self.model.named_parameters()
        )
        stretches = side and "interpolate_pos_encoding" in inspect.signature(self.model.forward).parameters
        self._options = {"interpolate_pos_encoding": True} if stretches else {}
        self._is_masked = self.model.config.model_type == "vit_mae"
        if self._is_masked:
            self.model.config.mask_ratio = 0.0

    def prepare(self, items: Sequence[Picture]) -> tuple[Tensor, ...]:
        sized = {"do_resize": False, "do_center_crop": False} if self._side else {}
        # One at a time, so that only one is ever held at its full size.
        prepared = (self._processor(as_rgb(p, self._side), return_tensors="pt", **sized) for p in items)
        return (torch.cat([picture["pixel_values"] for picture in prepared]),)

    def forward(self, pixels: Tensor) -> Tensor:
        options: dict[str, Any] = dict(self._options)
        if self._is_masked:
            # It sorts its patches by this noise, and would otherwise shuffle them.
            side = self.model.config.patch_size
            patches = (pixels.shape[2] // side) * (pixels.shape[3] // side)
            options["noise"] = torch.arange(float(patches), device=pixels.device).expand(len(pixels), -1)
        states = self.model(pixel_values=pixels, **options).last_hidden_state
        if states.ndim == 4:
            return states.mean((2, 3))
        return states[:, 0] if self._has_class_token else states.mean(1)


@contextmanager
def running(
    model: Pretrained, medium: Medium, side: int | None, device_name: str
) -> Iterator[Callable[[Sequence[Any]], np.ndarray]]:
    """Give a function from a batch to its features. The device holds only a copy of the weights."""

    def encode(batch: Sequence[Any]) -> np.ndarray:
        with _as_input_errors(f"the encoder {model.label} failed on these {medium}"), torch.no_grad():
            inputs = tuple(tensor.to(device) for tensor in backbone.prepare(batch))
            features = torch.func.functional_call(backbone.eval(), tensors, inputs).cpu().numpy()
        if not np.isfinite(features).all():
            raise InputError(f"the encoder {model.label} gives features that are not finite")
        return features

    device = resolve_device(device_name)
    with usual_settings(), full_float32():
        backbone = load_backbone(model, medium, side)
        tensors = tensors_of(backbone)
        tuned = {name: torch.tensor(array) for name, array in (model.tuned_weights or {}).items()}
        for name, weight in tuned.items():
            if name not in tensors or tensors[name].shape != weight.shape:
                raise InputError(f"the fine-tuned weight {name} does not fit the encoder {model.label}")
        tensors = {name: tensor.to(device) for name, tensor in (tensors | tuned).items()}
        yield encode


def load_backbone(model: Pretrained, medium: Medium, side: int | None) -> Backbone:
    """Return the model with its pretrained weights, on the CPU. All callers share it."""
    folder = model.verified_folder()
    with _as_input_errors(f"cannot load the encoder {model.label}"), torch.random.fork_rng(devices=[]):
        return _loaded(folder, model.label, medium, side, model.embedding)


@lru_cache(maxsize=1)
def _loaded(
    folder: Path, label: str, medium: Medium, side: int | None, embedding: Embedding | None
) -> Backbone:
    if settings_in(folder / "config.json")["model_type"] not in transformers.CONFIG_MAPPING:
        raise InputError(
            f"transformers does not know the kind of {label}, and a model's own code is never run"
        )
    torch.default_generator.manual_seed(0)
    model, report = transformers.AutoModel.from_pretrained(
        folder, dtype=torch.float32, use_safetensors=True, output_loading_info=True, **_SAFE
    )
    # These would be drawn at random. No pooler's output is used.
    if lacking := sorted(k for k in report["missing_keys"] if "pooler" not in k and "num_batches" not in k):
        raise InputError(f"the encoder {label} lacks weights, such as {lacking[0]}")
    backbone: Backbone
    if medium == "texts":
        backbone = TextBackbone(folder, model, embedding or plain_embedding(folder))
    else:
        backbone = PictureBackbone(folder, model, side)
    item: Any = "a" if medium == "texts" else np.arange(192.0).reshape(3, 8, 8)
    probe = backbone.prepare([item])
    with torch.no_grad():
        first, second = (backbone.eval()(*probe) for _ in range(2))
    if not torch.allclose(first, second, atol=1e-5, equal_nan=True):
        raise InputError(f"the encoder {label} gives other features at each call, even in evaluation")
    return backbone


@contextmanager
def _as_input_errors(what: str) -> Iterator[None]:
    """Turn whatever the library raises into one line, and silence its logging."""
    logging: Any = transformers.utils.logging
    with ExitStack() as undo:
        undo.callback(logging.set_verbosity, logging.get_verbosity())
        logging.set_verbosity_error()
        if logging.is_progress_bar_enabled():
            undo.callback(logging.enable_progress_bar)
            logging.disable_progress_bar()
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"{what}: {describe(error)}") from None
