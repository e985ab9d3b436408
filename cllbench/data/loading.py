"""What `--data` means: a built-in name, a plug-in's name, or a path."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from cllbench.data.arrays import from_parts
from cllbench.data.catalogue import CATALOGUE, load_named, local_copy, name_key
from cllbench.data.dataset import Dataset
from cllbench.data.imagery import with_encoded_images
from cllbench.data.paths import read_path
from cllbench.data.reading import AS_WRITTEN, Reading
from cllbench.errors import InputError, unknown
from cllbench.messages import warn

Loader = TypeVar("Loader", bound=Callable[[], tuple[Any, Any]])

_BUILT_IN = {
    "digits": "handwritten digits, 8 x 8; ships with scikit-learn (Alpaydin and Kaynak, UCI)",
    "gaussian": "a synthetic mixture for any K and n, with a known Bayes accuracy",
    **{name: entry.description for name, entry in CATALOGUE.items()},
}
_registered: dict[str, Callable[[], tuple[Any, Any]]] = {}


def register_dataset(name: str) -> Callable[[Loader], Loader]:
    """Make a function's data available as `--data NAME`.

    The function takes no arguments and returns `(features, labels)`. Features are (rows, d) numbers or
    images, as (rows, height, width) or (rows, channels, height, width). Labels are strings or integers.
    Data with a test split of its own returns two such pairs: `(training, test)`.
    """
    if not isinstance(name, str) or not name.strip():
        raise InputError('register_dataset needs a name, as in @register_dataset("mine")')
    if name_key(name) in map(name_key, _BUILT_IN):
        raise InputError(f"{name!r} is a built-in data set; choose another name")

    def register(function: Loader) -> Loader:
        _registered[name.strip().casefold()] = function
        return function

    return register


def dataset_names() -> dict[str, str]:
    """Each name that `--data` accepts, with one line about it."""
    own = {
        name: (f.__doc__ or "").strip().partition("\n")[0] or "from a plug-in"
        for name, f in _registered.items()
    }
    return _BUILT_IN | own


def dataset_path(spec: str) -> Path | None:
    """The file or folder that `load_dataset` would read, if it would read one."""
    name = _known_name(spec)
    if name is None:
        return Path(spec).expanduser()
    return local_copy(name) if name in CATALOGUE else None


def _known_name(spec: str) -> str | None:
    return {name_key(known): known for known in dataset_names()}.get(name_key(spec))


def load_dataset(
    spec: str, label: str | None = None, reading: Reading = AS_WRITTEN, device: str = "auto"
) -> Dataset:
    """Load a name or a path. `label` is a table's column of classes. A name wins over a path."""
    dataset = _loaded(spec, label, reading, device)
    if _known_name(spec) or not dataset.notes:
        warn_of_table_flags(dataset.name, reading)
    return dataset if dataset.raw else with_encoded_images(dataset, reading, device)


def warn_of_table_flags(name: str, reading: Reading) -> None:
    """Not an error, as they may be meant for another data set of the same command."""
    for flag in ("ignore", "categorical", "missing", "text"):
        if getattr(reading, flag):
            warn(f"--{flag} is for a table that is given by its path, so it does nothing to {name}")


def _loaded(spec: str, label: str | None, reading: Reading, device: str) -> Dataset:
    name = _known_name(spec)
    if name == "digits":
        from sklearn.datasets import load_digits

        digits = load_digits()
        return from_parts(name, name, [(digits.images, digits.target)])
    if name == "gaussian":
        raise InputError("gaussian is drawn anew for each K and n, so it cannot be used as a fixed table")
    if name in CATALOGUE:
        return load_named(name, label)
    if name in _registered:
        pair = _registered[name]()
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            wanted = "(features, labels), or such a pair for training and one for testing"
            raise InputError(f"data set {name!r} must return {wanted}; got {type(pair).__name__}")
        has_split = all(isinstance(part, tuple) and len(part) == 2 for part in pair)
        return from_parts(name, f"data set {name!r}", pair if has_split else [pair])
    path = Path(spec).expanduser()
    if spec and path.exists():
        return read_path(path, label, reading, device)
    if path.suffix or len(path.parts) > 1:
        raise InputError(f"file not found: {spec}")
    raise unknown("data set", spec, dataset_names())
