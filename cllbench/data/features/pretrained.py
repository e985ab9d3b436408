"""A model from the Hugging Face hub or a folder: finding it, and computing its features."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from cllbench import compat
from cllbench.data.features.cache import feature_cache
from cllbench.data.features.embedding import Embedding, plain_embedding, settings_in, stated_embedding
from cllbench.data.features.pictures import picture_hash
from cllbench.errors import InputError, describe, missing_extra
from cllbench.files import file_hash
from cllbench.identity import content_key
from cllbench.messages import progress_bar, say

Medium = Literal["texts", "pictures"]

# Raise this when a change to the pooling or the preparation of inputs alters features.
VERSION = 1
# No code and no pickle is ever fetched.
_FILES = ("*.json", "vocab.txt", "merges.txt", "*.model", "model.safetensors", "model-*.safetensors")
_DENSE_WEIGHTS = "*Dense*/model.safetensors"
_PREPROCESSOR_FILES: dict[Medium, tuple[str, ...]] = {
    "texts": ("tokenizer_config.json", "tokenizer.json", "vocab.txt", "vocab.json"),
    "pictures": ("preprocessor_config.json", "processor_config.json"),
}
ROWS_AT_ONCE = 32


class Stored(BaseModel):
    """The base of what a model's file holds as JSON."""

    model_config = ConfigDict(extra="forbid", frozen=True, arbitrary_types_allowed=True)

    def __setstate__(self, state: dict[Any, Any]) -> None:
        super().__setstate__(compat.with_default_fields(state, type(self).model_fields))


class Pretrained(Stored):
    name: str  # on the hub, or a folder's whole path
    revision: str  # the hub's commit, or a hash of the folder's files
    # The next two are None unless they change the features, so that other encoders keep their keys.
    embedding: Embedding | None = None
    # A masked autoencoder is shown all of a picture's patches.
    unmasked: bool | None = None
    tuned_weights: dict[str, np.ndarray] | None = Field(default=None, exclude=True, repr=False)

    @classmethod
    def named(cls, name: str) -> "Pretrained":
        """Find a folder, or else a NAME or NAME@REVISION on the hub."""
        if not find_spec("transformers"):
            raise missing_extra("--encoder", "encoders")
        path = Path(name).expanduser()
        if path.is_dir():
            found = cls(name=str(path.resolve()), revision=_folder_hash(path))
        else:
            repository, _, revision = name.partition("@")
            if path.is_absolute() or path.exists() or name.startswith(".") or repository.count("/") > 1:
                raise InputError(f"--encoder: {name} is not a folder")
            found = cls(name=repository, revision=_downloaded(repository, revision or None).name)
        _check_files(name, found.folder())
        return found

    def for_medium(self, medium: Medium, prefix: str | None) -> "Pretrained":
        """Return a copy that reads texts or pictures as its files ask. `prefix` replaces their prompt."""
        folder = self.folder()
        if medium == "pictures":
            is_masked = settings_in(folder / "config.json")["model_type"] == "vit_mae"
            return self.model_copy(update={"unmasked": is_masked or None})
        try:
            stated = stated_embedding(folder, self.label)
        except InputError:
            raise
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            cause = f"has sentence-transformers files that cannot be read ({describe(error)})"
            raise InputError(f"--encoder: {self.label} {cause}") from None
        stated = stated if prefix is None else stated._replace(prompt=prefix)
        if stated == plain_embedding(folder):
            return self
        revision = _folder_hash(folder, stated) if self._is_local else self.revision
        return self.model_copy(update={"embedding": stated, "revision": revision})

    def moved(self, name: str, source: str) -> "Pretrained":
        """Return a copy that is found under `name`, which must hold the same model."""
        if name == self.name:  # the hub may have a newer revision
            return self
        found = Pretrained.named(name)
        revision = _folder_hash(found.folder(), self.embedding) if found._is_local else found.revision
        if revision != self.revision:
            raise InputError(f"--encoder: {source} was trained with {self.label}, but this is {found.label}")
        return self.model_copy(update={"name": found.name})

    @property
    def label(self) -> str:
        """For results, which are shared, and so hold no path."""
        prompt = f" with {self.embedding.prompt!r}" if self.embedding and self.embedding.prompt else ""
        return f"{Path(self.name).name if self._is_local else self.name}@{self.revision[:8]}{prompt}"

    @property
    def identity(self) -> object:
        """What its frozen features depend on."""
        reading = self.embedding or self.unmasked
        return (self.revision, reading) if reading else self.revision

    @property
    def _is_local(self) -> bool:
        return Path(self.name).is_absolute()

    def folder(self) -> Path:
        return Path(self.name) if self._is_local else _downloaded(self.name, self.revision)

    def takes(self, medium: Medium) -> bool:
        return any((self.folder() / name).is_file() for name in _PREPROCESSOR_FILES[medium])

    def width(self, medium: Medium, side: int | None, device: str) -> int:
        probe = "a" if medium == "texts" else np.zeros((3, 32, 32))
        return int(self.features(medium, [probe], side, device).shape[1])

    def features(self, medium: Medium, items: Sequence[Any], side: int | None, device: str) -> np.ndarray:
        """Return (items, width) float32. The model is loaded only if the cache lacks some."""
        contents = list(map(text_hash if medium == "texts" else picture_hash, items))
        key = None if self.tuned_weights else content_key(VERSION, self.identity, medium, side)
        with feature_cache(key) as stored:
            known = {content: stored.get(content) for content in contents}
            lacking = {c: item for c, item in zip(contents, items, strict=True) if known[c] is None}
            # Texts of like length need little padding.
            queue = sorted(lacking, key=lambda c: len(lacking[c])) if medium == "texts" else list(lacking)
            if queue:
                from cllbench.data.features.backbone import running

                bar = progress_bar()
                task = bar.add_task(f"encoding {len(queue):,} {medium}", total=len(queue))
                with (
                    running(self, medium, side, device) as encode,
                    bar if len(queue) > ROWS_AT_ONCE else nullcontext(),
                ):
                    for start in range(0, len(queue), ROWS_AT_ONCE):
                        batch = queue[start : start + ROWS_AT_ONCE]
                        stored.add(batch, features := encode([lacking[content] for content in batch]))
                        known.update(zip(batch, features, strict=True))
                        bar.advance(task, len(batch))
        return np.array([known[content] for content in contents], np.float32)

    def verified_folder(self) -> Path:
        if not find_spec("transformers"):
            raise missing_extra(f"the encoder {self.label}", "encoders")
        folder = self.folder()
        if self._is_local and (not folder.is_dir() or _folder_hash(folder, self.embedding) != self.revision):
            fault = "has changed since this model was trained" if folder.is_dir() else "is gone"
            raise InputError(f"the encoder in {folder} {fault}: name a true copy with --encoder")
        _check_files(self.name, folder)
        return folder


def text_hash(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()


def _folder_hash(folder: Path, embedding: Embedding | None = None) -> str:
    files = sorted({path for pattern in (*_FILES, "*/config.json") for path in folder.glob(pattern)})
    dense = [folder / path / "model.safetensors" for path, _ in embedding.dense] if embedding else []
    files += filter(Path.is_file, dense)
    return content_key([(path.relative_to(folder).as_posix(), file_hash(path).hex()) for path in files])


@cache
def _downloaded(name: str, revision: str | None) -> Path:
    """Without a revision, the hub's client takes the newest or, with no network, the one that it has."""
    from huggingface_hub import hf_hub_download, snapshot_download
    from huggingface_hub.utils import are_progress_bars_disabled, disable_progress_bars, enable_progress_bars

    with ExitStack() as undo:
        if not are_progress_bars_disabled():  # they would show even when nothing is downloaded
            undo.callback(enable_progress_bars)
            disable_progress_bars()
        try:
            folder = Path(hf_hub_download(name, "config.json", revision=revision)).parent
            if not any(folder.glob("model*.safetensors")):
                say(f"downloading {name}")
            return Path(
                snapshot_download(name, revision=folder.name, allow_patterns=[*_FILES, _DENSE_WEIGHTS])
            )
        except Exception as error:  # its errors, and those of its HTTP library, share no other base
            cause = describe(error).partition(". ")[0]
            asked = f"{name}@{revision}" if revision else name
            raise InputError(
                f"cannot get the encoder {asked!r} from the Hugging Face hub: check the name and the "
                f"network, or give --encoder a folder ({cause})"
            ) from None


def _check_files(name: str, folder: Path) -> None:
    try:
        config = json.loads((folder / "config.json").read_bytes())
    except (OSError, ValueError):
        raise InputError(f"--encoder: {name} has no readable config.json, so it is not a model") from None
    if not any(folder.glob("model*.safetensors")):
        raise InputError(f"--encoder: {name} has no model.safetensors, and pickled weights are never loaded")
    if "model_type" not in config:
        raise InputError(f"--encoder: {name} is not a model of the transformers library")
