"""The networks that judge one RoI. Each maps `(N, C, 7, 7)` to `(N, classes + 1 + 5)`.

The columns are the class logits, the background logit and five box deltas. None has a norm layer:
routing can leave an expert too few RoIs for batch statistics. Residual branches start at zero
instead.
"""

import torch
from torch import Tensor, nn

from aslant.networks.heads.roi_align import BINS


def _convolution(inputs: int, outputs: int, kernel: int) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2)
    nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    return layer


def _output(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.normal_(layer.weight, std=0.001)
    nn.init.zeros_(layer.bias)
    return layer


class _Flatten(nn.Module):
    """Flattens in channels-last order, which is how the features lie in memory."""

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(0, 2, 3, 1).flatten(1)


class _Block(nn.Module):
    """A residual block of the given convolutions."""

    def __init__(self, *layers: nn.Conv2d) -> None:
        super().__init__()
        inputs, outputs = layers[0].in_channels, layers[-1].out_channels
        self.shortcut = nn.Identity() if inputs == outputs else _convolution(inputs, outputs, 1)
        self.branch = nn.Sequential(*(m for x in layers for m in (x, nn.ReLU(inplace=True))))[:-1]
        nn.init.zeros_(layers[-1].weight)

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(self.shortcut(x) + self.branch(x))


def _two_layers(channels: int, width: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        _Flatten(),
        nn.Linear(channels * BINS**2, width),
        nn.ReLU(inplace=True),
        nn.Linear(width, width),
        nn.ReLU(inplace=True),
        _output(width, outputs),
    )


def fully_connected(channels: int, width: int, classes: int) -> nn.Module:
    """Oriented R-CNN's head: two fully connected layers."""
    return _two_layers(channels, width, classes + 6)


def convolutional(channels: int, width: int, classes: int) -> nn.Module:
    """Four 3x3 convolutions at the neck's width, and a linear read-out of all 49 cells."""
    layers = nn.Sequential()
    for _ in range(4):
        layers.extend([_convolution(channels, channels, 3), nn.ReLU(inplace=True)])
    return layers.extend([_Flatten(), _output(channels * BINS**2, classes + 6)])


class DoubleBranch(nn.Module):
    """Double-Head R-CNN's: fully connected layers classify, and convolutions regress."""

    def __init__(self, channels: int, width: int, classes: int) -> None:
        super().__init__()
        self.classify = _two_layers(channels, width, classes + 1)
        inner = width // 4
        self.blocks = nn.Sequential(
            _Block(_convolution(channels, channels, 3), _convolution(channels, width, 1))
        )
        for _ in range(4):
            sizes = (width, inner, 1), (inner, inner, 3), (inner, width, 1)
            self.blocks.append(_Block(*(_convolution(*size) for size in sizes)))
        self.regress = _output(width, 5)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([self.classify(x), self.regress(self.blocks(x).mean((2, 3)))], 1)


EXPERTS = {"fc": fully_connected, "conv": convolutional, "double": DoubleBranch}
