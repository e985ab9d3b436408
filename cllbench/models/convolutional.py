"""The built-in convolutional nets, `cnn` and `resnet`."""

import torch
from torch import Tensor, nn

# On a CPU, a convolution's outputs on so many rows are still in the cache when they are pooled.
_ROWS_IN_CACHE = 64


class _ChannelsLast(nn.Module):
    """Convolutions run fastest with channels innermost. `memory_format` would miss one channel."""

    def forward(self, images: Tensor) -> Tensor:
        # Under vmap, cuDNN's batch normalisation cannot take such a layout.
        if torch._C._are_functorch_transforms_active():
            return images
        return images.permute(0, 2, 3, 1).flatten(1).unflatten(1, (*images.shape[2:], -1)).permute(0, 3, 1, 2)


def cnn(shape: tuple[int, ...], outputs: int, width: int) -> nn.Module:
    """Build two 3×3 convolutions, each pooled, and then one hidden layer. All three have batch norm."""
    channels, height, breadth = shape
    return nn.Sequential(
        _ChannelsLast(),
        _PooledConvolution(channels, 16, 3, padding=1, bias=False),
        nn.BatchNorm2d(16),
        nn.ReLU(inplace=True),
        _PooledConvolution(16, 32, 3, padding=1, bias=False),
        nn.BatchNorm2d(32),
        _FlattenChannelsLast(),
        nn.ReLU(),
        nn.Linear(32 * (height // 4) * (breadth // 4), width, bias=False),
        nn.BatchNorm1d(width),
        nn.ReLU(),
        nn.Linear(width, outputs),
    )


class _PooledConvolution(nn.Conv2d):
    def forward(self, images: Tensor) -> Tensor:
        if not images.is_cpu or len(images) <= _ROWS_IN_CACHE:
            return nn.functional.max_pool2d(super().forward(images), 2)
        return torch.cat([self.forward(block) for block in images.split(_ROWS_IN_CACHE)])


class _FlattenChannelsLast(nn.Module):
    """In this order the values need no copy, and their gradient keeps the convolutions' layout."""

    def forward(self, images: Tensor) -> Tensor:
        return images.permute(0, 2, 3, 1).flatten(1)


def first_cnn(shape: tuple[int, ...], outputs: int, width: int) -> nn.Module:
    """Build version 1 of `cnn`, for the weights that were saved with it."""
    channels, height, breadth = shape
    return nn.Sequential(
        _ChannelsLast(),
        nn.Conv2d(channels, 16, 3, padding=1),
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, padding=1),
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Dropout(0.25),
        nn.Linear(32 * (height // 4) * (breadth // 4), width),
        nn.ReLU(),
        nn.Linear(width, outputs),
    )


def resnet(shape: tuple[int, ...], outputs: int, depth: int) -> nn.Module:
    """Build the CIFAR network of He et al. (2016): stages 16, 32 and 64 wide, of (depth − 2)/6 blocks."""
    layers: list[nn.Module] = [_ChannelsLast(), _normalised_convolution(shape[0], 16, 3, 1), nn.ReLU()]
    previous = 16
    for channels in (16, 32, 64):
        for _ in range((depth - 2) // 6):
            layers.append(_Residual(previous, channels))
            previous = channels
    return nn.Sequential(*layers, _MeanOverPixels(), nn.Linear(previous, outputs))


class _MeanOverPixels(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return images.mean((2, 3))


class _Residual(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = after // before
        self.branch = nn.Sequential(
            _normalised_convolution(before, after, 3, stride),
            nn.ReLU(),
            _normalised_convolution(after, after, 3, 1),
        )
        self.shortcut = nn.Identity() if stride == 1 else _normalised_convolution(before, after, 1, stride)

    def forward(self, images: Tensor) -> Tensor:
        return torch.relu(self.branch(images) + self.shortcut(images))


def _normalised_convolution(before: int, after: int, size: int, stride: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(before, after, size, stride, size // 2, bias=False), nn.BatchNorm2d(after))
