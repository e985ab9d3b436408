"""Random flips and crops, on the device."""

import torch
from torch import Tensor


def draw_crops(n: int, shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    """(n, 3): each row's top and left offset in its padded image, and whether it is mirrored."""
    offsets = torch.randint(2 * _padding(shape) + 1, (n, 2), generator=generator)
    return torch.cat([offsets, torch.randint(2, (n, 1), generator=generator)], dim=1)


def flip_and_crop(features: Tensor, shape: tuple[int, ...], crops: Tensor) -> Tensor:
    channels, height, width = shape
    padded = torch.nn.functional.pad(features.unflatten(1, shape), [_padding(shape)] * 4)
    top, left, mirrored = crops.T[:, :, None, None, None]
    down = top + torch.arange(height, device=features.device)[:, None]
    across = torch.arange(width, device=features.device)
    across = left + torch.where(mirrored == 1, width - 1 - across, across)
    strips = padded.gather(2, down.expand(-1, channels, -1, padded.shape[3]))
    return strips.gather(3, across.expand(-1, channels, height, -1)).flatten(1)


def _padding(shape: tuple[int, ...]) -> int:
    return max(1, min(shape[1:]) // 8)
