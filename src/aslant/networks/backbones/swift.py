"""Swift's backbone: dense 3x3 convolutions alone, which a processor runs near its peak."""

import itertools

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from aslant.spec import Architecture

_PATCH = 4
_DAMPING = 0.85


def plain_unit(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    """Convolution without bias, BatchNorm, ReLU: one fused operation once exported."""
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class _Stem(nn.Conv2d):
    """Damps its response to a patch's mean, which varies far more than the detail does.

    Otherwise each step of learning drowns the filters in brightness. Export folds it away.
    """

    def forward(self, input: Tensor) -> Tensor:
        weight = self.weight - _DAMPING * self.weight.mean((1, 2, 3), keepdim=True)
        return F.conv2d(input, weight, stride=self.stride)


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        norm = nn.BatchNorm2d(width)
        nn.init.constant_(norm.weight, 0.3)
        self.branch = nn.Sequential(*plain_unit(width, width), plain_unit(width, width)[0], norm)

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu_(self.branch(x) + x)


class SwiftBackbone(nn.Module):
    """Takes the pixels as they are: its first BatchNorm does the normalising."""

    def __init__(self, architecture: Architecture, bands: int) -> None:
        super().__init__()
        self.channels = widths = list(architecture.stage_widths)
        # A 4x4 patch, read as four rows of one wide pixel: three channels would leave most of a
        # vector register empty, and twelve fill it.
        stem = plain_unit(bands * _PATCH, widths[0])
        stem[0] = _Stem(bands * _PATCH, widths[0], (_PATCH, 1), (_PATCH, 1), bias=False)
        entries = [stem, *(plain_unit(a, b, stride=2) for a, b in itertools.pairwise(widths))]
        self.stages = nn.ModuleList(
            nn.Sequential(entry, *(_Block(width) for _ in range(blocks)))
            for entry, width, blocks in zip(entries, widths, architecture.stage_blocks, strict=True)
        )

    def forward(self, pixels: Tensor) -> list[Tensor]:
        batch, height, width, _ = pixels.shape
        x = pixels.reshape(batch, height, width // _PATCH, -1).permute(0, 3, 1, 2)
        device = x.device.type
        lowered = device != "meta" and torch.is_autocast_enabled(device)  # any byte stays exact
        x = x.to(torch.get_autocast_dtype(device) if lowered else torch.float32) / 256
        return [x := stage(x) for stage in self.stages]
