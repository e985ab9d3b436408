"""One picture at a time: from a file or an array to upright pixels."""

import hashlib
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from cllbench.errors import InputError
from cllbench.files import file_hash
from cllbench.messages import say

Picture = Path | np.ndarray  # an array is (channels, height, width)

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm")
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_ON_ITS_SIDE = (5, 6, 7, 8)  # EXIF's orientations
_BACKDROP = 128  # black and white drawings both show on it


class Headers(NamedTuple):
    """What a set of picture files needs: grey unless one has colour, and alpha if one is see-through."""

    channels: int
    sizes: dict[tuple[int, int], Path]  # the first file of each upright (height, width)


def read_headers(paths: Sequence[Path]) -> Headers:
    sizes: dict[tuple[int, int], Path] = {}
    colour, alpha, animated = False, False, []
    for path in paths:
        with _opened(path) as image:
            colour |= Image.getmodebase(image.mode) != "L"
            if not alpha and image.has_transparency_data and not _has_high_bit_depth(image):
                alpha = bool(np.asarray(image.convert("RGBA"))[..., 3].min() < 255)
            # A camera's JPEG may hold a preview as a further frame.
            is_jpeg = image.format in ("JPEG", "MPO")
            if not is_jpeg and getattr(image, "is_animated", False):
                animated.append(path)
            width, height = image.size
            if image.getexif().get(ExifTags.Base.Orientation) in _ON_ITS_SIDE:
                width, height = (height, width) if is_jpeg else ImageOps.exif_transpose(image).size
            sizes.setdefault((height, width), path)
    if animated:
        say(f"only the first frame is read of {len(animated):,} pictures, such as {animated[0]}")
    return Headers((3 if colour else 1) + alpha, sizes)


def pixels(picture: Picture, channels: int, side: int | None = None) -> np.ndarray:
    """Return (channels, height, width) float32. `side` stretches it to a square, and cuts nothing off."""
    if isinstance(picture, np.ndarray):
        if len(picture) != channels:
            raise InputError(f"the images have {len(picture)} channels, but the model takes {channels}")
        return np.stack([_resized(Image.fromarray(plane.astype(np.float32)), side) for plane in picture])
    with _opened(picture) as image:
        if side:
            image.draft(None, (2 * side, 2 * side))  # a JPEG is then decoded at a fraction of its size
        upright = ImageOps.exif_transpose(image)
        if _has_high_bit_depth(upright):  # converting would cut 16-bit values off at 255
            grey = np.asarray(upright, np.float32) / np.float32(1 if upright.mode == "F" else 257)
            values = _resized(Image.fromarray(grey), side)[None].repeat(channels, 0)
            if channels % 2 == 0:
                values[-1] = 255
            return values
        return np.atleast_3d(_resized(upright.convert(_MODES[channels]), side)).transpose(2, 0, 1)


def as_rgb(picture: Picture, side: int | None) -> Image.Image:
    """Convert a picture for a pretrained model. An array holds 0..255. Clear parts are laid over grey."""
    if isinstance(picture, Path):
        with _opened(picture) as image:
            channels = 4 if image.has_transparency_data else 3
    elif (channels := len(picture)) not in _MODES:
        raise InputError(f"--encoder takes grey or colour pictures, but these have {channels} channels")
    values = np.nan_to_num(pixels(picture, channels, side)).clip(0, 255)
    if channels % 2 == 0:
        values = _BACKDROP + (values[:-1] - _BACKDROP) * (values[-1] / 255)
    planes = [Image.fromarray(plane.round().astype(np.uint8)) for plane in values]
    return Image.merge("RGB", planes * (3 // len(planes)))


def picture_hash(picture: Picture) -> bytes:
    if isinstance(picture, np.ndarray):
        return hashlib.sha256(repr(picture.shape).encode() + picture.astype(np.float32).tobytes()).digest()
    return file_hash(picture)


def _has_high_bit_depth(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _resized(image: Image.Image, side: int | None) -> np.ndarray:
    return np.asarray(image.resize((side, side), Image.Resampling.BILINEAR) if side else image, np.float32)


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_FORMATS) as image:
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read the picture {path}: {cause}") from None
