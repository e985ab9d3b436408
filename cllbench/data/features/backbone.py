"""Running a pretrained model of the transformers library on a batch, and pooling its outputs."""

import inspect
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from cllbench.data.features.pictures import Picture, as_rgb
from cllbench.devices import full_float32, resolve_device, usual_settings
from cllbench.errors import InputError, describe

_MOST_TOKENS = 512
_SAFE = {"trust_remote_code": False, "local_files_only": True}


class TextBackbone:
    """The mean over a text's tokens, unless the model's sentence-transformers files ask for the first."""

    def __init__(self, folder: Path, model: Any) -> None:
        self.model = (
            model.get_encoder() if model.config.is_encoder_decoder else getattr(model, "text_model", model)
        )
        self._tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder, **_SAFE)
        self._tokenizer.pad_token = self._tokenizer.pad_token or self._tokenizer.eos_token
        self._tokenizer.padding_side = "right"
        self._length = min(
            _settings(folder / "sentence_bert_config.json").get("max_seq_length") or _MOST_TOKENS,
            getattr(self.model.config, "max_position_embeddings", _MOST_TOKENS),
            self._tokenizer.model_max_length,
        )
        pooling = _settings(folder / "1_Pooling" / "config.json")
        self._first = pooling.get("pooling_mode_cls_token") or pooling.get("pooling_mode") == "cls"

    def __call__(self, texts: Sequence[str], side: int | None, device: torch.device) -> Tensor:
        tokens = self._tokenizer(
            texts, padding=True, truncation=True, max_length=self._length, return_tensors="pt"
        )
        ids, mask = tokens["input_ids"].to(device), tokens["attention_mask"].to(device)
        states, weights = self.model(input_ids=ids, attention_mask=mask).last_hidden_state, mask[..., None]
        pooled = states[:, 0] if self._first else (states * weights).sum(1) / weights.sum(1).clamp(min=1)
        return torch.nn.functional.normalize(pooled, dim=1)


class PictureBackbone:
    """The class token if the model has one, else the mean over positions."""

    def __init__(self, folder: Path, model: Any) -> None:
        self.model = getattr(model, "vision_model", model)
        self._processor: Any = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil", **_SAFE)
        self._first = any(
            name.endswith(("cls_token", "class_embedding")) for name, _ in self.model.named_parameters()
        )

    def __call__(self, pictures: Sequence[Picture], side: int | None, device: torch.device) -> Tensor:
        sized = {"do_resize": False, "do_center_crop": False} if side else {}
        # One at a time, so that only one is ever held at its full size.
        prepared = [
            self._processor(as_rgb(p, side), return_tensors="pt", **sized)["pixel_values"] for p in pictures
        ]
        stretches = side and "interpolate_pos_encoding" in inspect.signature(self.model.forward).parameters
        options = {"interpolate_pos_encoding": True} if stretches else {}
        states = self.model(pixel_values=torch.cat(prepared).to(device), **options).last_hidden_state
        return states.mean((2, 3)) if states.ndim == 4 else states[:, 0] if self._first else states.mean(1)


@contextmanager
def running(
    folder: Path, label: str, medium: str, side: int | None, device_name: str
) -> Iterator[Callable[[Sequence[Any]], np.ndarray]]:
    """Give a function from a batch to its features. Afterwards the device is free for training."""

    def encode(batch: Sequence[Any]) -> np.ndarray:
        with _reported(f"the encoder {label} failed on these {medium}"), torch.no_grad():
            features = backbone(batch, side, device).cpu().numpy()
        if not np.isfinite(features).all():
            raise InputError(f"the encoder {label} gives features that are not finite")
        return features

    device = resolve_device(device_name)
    with usual_settings(), full_float32():
        with _reported(f"cannot load the encoder {label}"):
            backbone = _loaded(folder, label, medium)
            backbone.model.to(device)
        try:
            yield encode
        finally:
            backbone.model.cpu()


@lru_cache(maxsize=1)
def _loaded(folder: Path, label: str, medium: str) -> TextBackbone | PictureBackbone:
    if _settings(folder / "config.json")["model_type"] not in transformers.CONFIG_MAPPING:
        raise InputError(
            f"transformers does not know the kind of {label}, and a model's own code is never run"
        )
    model, report = transformers.AutoModel.from_pretrained(
        folder, dtype=torch.float32, use_safetensors=True, output_loading_info=True, **_SAFE
    )
    # These would be drawn at random. No pooler's output is used.
    if lacking := sorted(k for k in report["missing_keys"] if "pooler" not in k and "num_batches" not in k):
        raise InputError(f"the encoder {label} lacks weights, such as {lacking[0]}")
    return (TextBackbone if medium == "texts" else PictureBackbone)(folder, model.eval())


def _settings(path: Path) -> dict[str, Any]:
    return json.loads(path.read_bytes()) if path.is_file() else {}


@contextmanager
def _reported(what: str) -> Iterator[None]:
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
