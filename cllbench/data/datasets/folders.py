"""Folders of images: IDX files, CIFAR-10's binary batches, or picture files with one subfolder a class."""

import gzip
import math
import re
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from cllbench import limits
from cllbench.data.datasets.arrays import PARTS, LabelledArrays
from cllbench.data.features.pictures import PICTURE_SUFFIXES
from cllbench.errors import InputError
from cllbench.messages import quoted, say

_IDX_NAME = re.compile(r"(.*)(images|labels)[-._]idx\d[-._]\w+(\.gz)?")
_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_CIFAR_ROW = 1 + 3 * 32 * 32


def visible(folder: Path) -> list[Path]:
    """List what a folder holds, less what operating systems leave in it."""
    litter = ("__macosx", "thumbs.db", "desktop.ini")
    return sorted(p for p in folder.iterdir() if not p.name.startswith(".") and p.name.lower() not in litter)


def idx_parts(folder: Path) -> list[LabelledArrays]:
    """Read the training part and any test part. A folder without an IDX file has neither."""
    files: dict[tuple[str, str], Path] = {}
    prefixes: dict[str, str] = {}
    for path in visible(folder):
        if path.is_file() and (match := _IDX_NAME.fullmatch(path.name.lower())):
            part = "test" if re.search("t10k|test", match[1]) else "train"
            if prefixes.setdefault(part, match[1]) != match[1]:
                raise InputError(f"{folder} mixes IDX sets: {prefixes[part]}* and {match[1]}*")
            files.setdefault((part, match[2]), path)
    parts = []
    for part in sorted(prefixes, reverse=True):
        for kind in ("images", "labels"):
            if (part, kind) not in files:
                raise InputError(f"{folder} lacks the IDX file {prefixes[part]}{kind}-*")
        images, labels = read_idx(files[part, "images"]), read_idx(files[part, "labels"])
        if len(images) != len(labels):
            raise InputError(f"{files[part, 'labels']} has {len(labels)} labels for {len(images)} images")
        parts.append((images, labels))
    return parts


def read_idx(path: Path) -> np.ndarray:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            zeros, code, rank = struct.unpack(">HBB", file.read(4))
            if zeros or code not in _IDX_TYPES or not 1 <= rank <= 4:
                raise InputError(f"{path} is not an IDX file")
            shape, dtype = struct.unpack(f">{rank}I", file.read(4 * rank)), np.dtype(_IDX_TYPES[code])
            limits.require_at_most(f"values in {path}", math.prod(shape), limits.VALUES)
            size = math.prod(shape) * dtype.itemsize
            content = bytearray()
            while len(content) <= size and (block := file.read(1 << 24)):
                content += block
    except (EOFError, struct.error):
        raise InputError(f"{path} is truncated") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{path} is not a readable gzip file: {error}") from None
    if len(content) != size:
        fault = "is truncated" if len(content) < size else "is too long"
        raise InputError(f"{path} {fault}: its header promises {size:,} bytes of values")
    return np.frombuffer(content, dtype).reshape(shape)


def cifar_parts(folder: Path) -> list[LabelledArrays]:
    """CIFAR-10's binary version, in which a row is one byte of label and then three planes of pixels."""
    if not any(folder.glob("data_batch_*.bin")):
        return []
    groups = [[folder / f"data_batch_{i}.bin" for i in range(1, 6)], [folder / "test_batch.bin"]]
    for path in groups[0] + groups[1]:
        if not path.is_file():
            raise InputError(f"file not found: {path}")
        limits.require_at_most(f"values in {path}", path.stat().st_size, limits.VALUES // 6)
        if path.stat().st_size % _CIFAR_ROW or not path.stat().st_size:
            raise InputError(f"{path} is truncated")
    tables = [np.concatenate([np.fromfile(p, np.uint8) for p in g]).reshape(-1, _CIFAR_ROW) for g in groups]
    return [(rows[:, 1:].reshape(-1, 3, 32, 32), rows[:, 0]) for rows in tables]


def picture_groups(folder: Path) -> list[list[tuple[Path, str]]]:
    """List each picture and its class, in one group, a training and a test group, or no group."""
    subfolders = [path for path in visible(folder) if path.is_dir()]
    splits = [path for path in subfolders if path.name.lower() in PARTS]
    # A class may be called `train` too, but then it holds pictures and no folders.
    if not any(child.is_dir() for split in splits for child in visible(split)):
        pictures = _labelled_pictures(folder)
        return [pictures] if pictures else []
    if others := set(subfolders) - set(splits):
        raise InputError(f"{others.pop()} is neither a train, a validation nor a test folder")
    groups: list[list[tuple[Path, str]]] = [[], []]
    for split in splits:
        if not (pictures := _labelled_pictures(split)):
            raise InputError(f"{split} has no subfolder of pictures; each class needs one")
        groups[PARTS[split.name.lower()]] += pictures
    return [group for group in groups if group]


def _labelled_pictures(folder: Path) -> list[tuple[Path, str]]:
    pictures, others = [], []
    classes = [path for path in visible(folder) if path.is_dir()]
    for class_folder in classes:
        for path in files_under(class_folder, {folder.resolve()}):
            if path.suffix.lower() in PICTURE_SUFFIXES:
                pictures.append((path, class_folder.name))
            else:
                others.append(path)
    others += [path for path in visible(folder) if path.suffix.lower() in PICTURE_SUFFIXES and path.is_file()]
    if pictures and others:
        say(f"left out {len(others)} files that are not pictures in a class's folder, such as {others[0]}")
    found = {name for _, name in pictures}
    if pictures and (empty := [path.name for path in classes if path.name not in found]):
        say(f"{folder}: these folders hold no picture, so they are not classes: {quoted(empty)}")
    return pictures


def files_under(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Links are followed, but never into a folder that is `seen`, so a loop ends and nothing counts twice."""
    if folder.resolve() in seen:
        return
    seen.add(folder.resolve())
    for path in sorted(visible(folder), key=lambda path: path.is_dir() and path.is_symlink()):
        if path.is_dir():
            yield from files_under(path, seen)
        else:
            yield path
