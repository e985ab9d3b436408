"""Batches of images on a device: between pixels and scaled features, and their augmentation.

Images are (rows, channels, height, width), with 0 for black and 1 for white. Nothing here reads a value back
from the device, so a CUDA graph can replay it.
The policies are written here because like ones in kornia are several times slower on a CPU.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from cllbench.errors import InputError, unknown

_POLICIES = ("weak", "strong")
# How far an image may shift, as a share of its shorter side.
_SHIFT = 1 / 16
# The largest change in an entry of an affine map, the logarithm of gamma, the brightness and the saturation.
_WARP, _LOG_GAMMA, _BRIGHTNESS, _SATURATION = 0.12, 0.5, 0.4, 0.8
# The share of each side that the grey patch covers.
_CUTOUT = 0.4


class PixelScale(NamedTuple):
    """The scaled features of a black image and of a white one, each (..., channels, height, width)."""

    black: Tensor
    white: Tensor

    def images(self, features: Tensor) -> Tensor:
        pixels = features.unflatten(-1, self.black.shape[-3:])
        # Scaling switches off a channel that never varies, which then reads as black.
        return ((pixels - self.black) / (self.white - self.black)).nan_to_num().clamp(0, 1)

    def features(self, images: Tensor) -> Tensor:
        return torch.lerp(self.black, self.white, images.to(self.black.dtype)).flatten(-3)


def augment(
    images: Tensor, policy: str = "weak", *, mirror: bool = True, generator: torch.Generator | None = None
) -> Tensor:
    """Return a random view of each image, on the images' device.

    Args:
        images: (rows, channels, height, width), from 0 to 1, such as `batch.images`.
        policy: "weak" mirrors half of the images, and shifts each by up to a sixteenth of its side. "strong"
            then also warps them, changes their tone, and covers a patch with grey.
        mirror: False for digits and letters, which a mirror changes.
        generator: on the images' device. The default is torch's global one, which the trainer seeds.
    """
    if policy not in _POLICIES:
        raise unknown("policy", policy, _POLICIES)
    if not isinstance(images, Tensor) or images.ndim != 4 or not images.is_floating_point():
        got = f"{images.dtype} {tuple(images.shape)}" if isinstance(images, Tensor) else type(images).__name__
        raise InputError(f"augment takes a float tensor of shape (rows, channels, height, width), got {got}")
    moves = draw_moves(len(images), images.shape[1:], generator, images.device)
    if not mirror:
        moves[:, 2] = 0
    moved = flip_and_shift(images, moves)
    return moved if policy == "weak" else distort(moved, generator)


def draw_moves(
    n: int, shape: tuple[int, ...], generator: torch.Generator | None, device: torch.device | None = None
) -> Tensor:
    """Draw (n, 3): each image's shift upwards and leftwards in pixels, and whether it is mirrored."""
    most = max(1, int(min(shape[1:]) * _SHIFT))
    shifts = torch.randint(-most, most + 1, (n, 2), generator=generator, device=device)
    return torch.cat([shifts, torch.randint(2, (n, 1), generator=generator, device=device)], dim=1)


def flip_and_shift(images: Tensor, moves: Tensor) -> Tensor:
    """Apply each image's moves. Its edge is repeated into the gap."""
    _, channels, height, width = images.shape
    up, left, mirrored = moves.T[:, :, None]
    down, across = (torch.arange(side, device=images.device) for side in (height, width))
    rows = (down + up).clamp(0, height - 1)
    columns = (torch.where(mirrored == 1, width - 1 - across, across) + left).clamp(0, width - 1)
    sources = (rows[:, :, None] * width + columns[:, None, :]).flatten(1)
    return images.flatten(2).gather(2, sources[:, None].expand(-1, channels, -1)).view_as(images)


def distort(images: Tensor, generator: torch.Generator | None = None, *, tone: float = 1.0) -> Tensor:
    """Warp each image, change its tone, and cover a patch with grey. `tone` scales the second change."""
    n, channels, height, width = images.shape
    device = images.device

    def uniform(*shape: int) -> Tensor:
        return 2 * torch.rand(n, *shape, generator=generator, device=device, dtype=images.dtype) - 1

    maps = torch.eye(2, 3, device=device, dtype=images.dtype) + _WARP * uniform(2, 3)
    grid = affine_grid(maps, [n, channels, height, width], align_corners=False)
    warped = grid_sample(images, grid, padding_mode="border", align_corners=False)

    gamma, brightness, saturation = (tone * uniform(3, 1, 1, 1)).unbind(1)
    coloured = warped.lerp(warped.mean(1, keepdim=True), _SATURATION * saturation)
    # The floor keeps the logarithm finite, and off a CPU's slow path.
    curved = (coloured.clamp(min=1e-6).log() * (_LOG_GAMMA * gamma).exp()).exp()
    toned = curved * (1 + _BRIGHTNESS * brightness)

    middle_down, middle_across = uniform(2, 1, 1, 1).unbind(1)
    down, across = (torch.linspace(-1, 1, side, device=device) for side in (height, width))
    covered = ((down[:, None] - middle_down).abs() < _CUTOUT) & ((across - middle_across).abs() < _CUTOUT)
    return torch.where(covered, 0.5, toned.clamp(max=1))
