"""Swift's backbone: dense 3x3 convolutions alone, which a processor runs near its peak."""

import itertools
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from aslant.spec import Architecture

_PATCH = 4
_DAMPING = 0.85
_PAIRED = 0.7  # two branches at this gain sum to about the variance of one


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


def _normed(width: int, kernel: int, gain: float) -> nn.Sequential:
    convolution, norm, _ = plain_unit(width, width, kernel)
    nn.init.constant_(cast(Tensor, norm.weight), gain)
    return nn.Sequential(convolution, norm)


class _Block(nn.Module):
    """With `sides`, a 1x1 convolution and its norm learn beside each 3x3, as in RepVGG."""

    def __init__(self, width: int, sides: bool) -> None:
        super().__init__()
        gains = [gain * (_PAIRED if sides else 1) for gain in (1, 0.3)]
        first, second = (_normed(width, 3, gain) for gain in gains)
        self.branch = nn.Sequential(*first, nn.ReLU(inplace=True), *second)
        self.sides = nn.ModuleList(_normed(width, 1, gain) for gain in gains if sides)

    def forward(self, x: Tensor) -> Tensor:
        if not self.sides:
            return torch.relu_(self.branch(x) + x)
        first, first_norm, relu, second, second_norm = self.branch
        hidden = relu(first_norm(first(x)) + self.sides[0](x))
        return torch.relu_(second_norm(second(hidden)) + self.sides[1](hidden) + x)

    @torch.no_grad()
    def fold(self) -> None:
        for at, side in zip((0, 3), self.sides, strict=False):
            pairs: Any = self.branch[at : at + 2], side
            whole, centre = (fuse_conv_bn_eval(*pair) for pair in pairs)
            whole.weight[..., 1:2, 1:2] += centre.weight
            whole.bias += centre.bias
            self.branch[at], self.branch[at + 1] = whole, nn.Identity()
        self.sides = nn.ModuleList()


def fold_sides(network: nn.Module) -> None:
    """Add each side branch into its 3x3 convolution. The network can then only predict."""
    for block in [module for module in network.modules() if isinstance(module, _Block)]:
        block.fold()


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
            nn.Sequential(
                entry, *(_Block(width, architecture.side_branches) for _ in range(blocks))
            )
            for entry, width, blocks in zip(entries, widths, architecture.stage_blocks, strict=True)
        )

    def forward(self, pixels: Tensor) -> list[Tensor]:
        batch, height, width, _ = pixels.shape
        x = pixels.reshape(batch, height, width // _PATCH, -1).permute(0, 3, 1, 2)
        device = x.device.type
        lowered = device != "meta" and torch.is_autocast_enabled(device)  # any byte stays exact
        x = x.to(torch.get_autocast_dtype(device) if lowered else torch.float32) / 256
        return [x := stage(x) for stage in self.stages]
