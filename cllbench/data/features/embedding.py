"""What an encoder's sentence-transformers files ask for: its prompt, its pooling and its dense layers."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from cllbench.errors import InputError

# Older files have a switch for each pooling. Several are joined in this order.
_POOLING_SWITCHES = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_ACTIVATIONS = ("Identity", "Tanh", "ReLU", "GELU", "SiLU", "Sigmoid")
_POOLING_FOLDER = "1_Pooling"


class Embedding(NamedTuple):
    """How a text becomes one vector, before that is scaled to length 1."""

    pooling: tuple[str, ...] = ("mean",)
    prompt: str = ""
    pools_prompt: bool = True
    lower_case: bool = False
    # The folder of each dense layer and its activation, in order.
    dense: tuple[tuple[str, str], ...] = ()


def settings_in(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.is_file() else {}


def plain_embedding(folder: Path) -> Embedding:
    """Return the first token or else the mean, and nothing more. Models of format 2 were all trained so."""
    is_first = "cls" in _pooling(settings_in(folder / _POOLING_FOLDER / "config.json"))
    return Embedding(("cls",) if is_first else ("mean",))


def stated_embedding(folder: Path, name: str) -> Embedding:
    """Read what the files ask for, and refuse whatever could not be followed."""

    def refuse(what: str) -> InputError:
        return InputError(f"--encoder: {name} asks for {what}, which cllbench cannot follow")

    steps = [(step["type"], step["path"]) for step in settings_in(folder / "modules.json")]
    pooling_folder, dense = _POOLING_FOLDER, []
    for place, (whole_name, path) in enumerate(steps):
        kind = whole_name.rpartition(".")[2] if whole_name.startswith("sentence_transformers.") else None
        if (kind, place) == ("Pooling", 1):
            pooling_folder = path
        elif kind == "Dense" and place > 1:
            settings = settings_in(folder / path / "config.json")
            activation = settings.get("activation_function", "Tanh").rpartition(".")[2]
            if activation not in _ACTIVATIONS or settings.get("use_residual"):
                raise refuse(f"the dense layer in {path}")
            if not (folder / path / "model.safetensors").is_file():
                raise refuse(f"a dense layer with no {path}/model.safetensors")
            dense.append((path, activation))
        elif (kind, place, path) != ("Transformer", 0, "") and (kind, place) != ("Normalize", len(steps) - 1):
            raise refuse(f"the module {whole_name}")

    pooling = settings_in(folder / pooling_folder / "config.json")
    if strays := set(_pooling(pooling)) - set(_POOLING_SWITCHES.values()):
        raise refuse(f"the pooling {min(strays)!r}")
    prompts = settings_in(folder / "config_sentence_transformers.json")
    default = prompts.get("default_prompt_name")
    return Embedding(
        _pooling(pooling),
        prompts["prompts"][default] if default else "",
        pooling.get("include_prompt", True),
        bool(settings_in(folder / "sentence_bert_config.json").get("do_lower_case")),
        tuple(dense),
    )


def _pooling(settings: dict[str, Any]) -> tuple[str, ...]:
    switched = [_POOLING_SWITCHES[key] for key in _POOLING_SWITCHES if settings.get(key)]
    modes = settings.get("pooling_mode") or switched or "mean"
    return (modes,) if isinstance(modes, str) else tuple(modes)
