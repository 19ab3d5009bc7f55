"""Swift's neck: a top-down sum, whose smoothing is left to the head's own convolutions."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from aslant.networks.backbones.swift import plain_unit


class TopDown(nn.Module):
    """One level of `width` channels for each stage, finest first."""

    def __init__(self, channels: Sequence[int], width: int) -> None:
        super().__init__()
        self.lateral = nn.ModuleList(plain_unit(c, width, 1) for c in channels)

    def forward(self, stages: list[Tensor]) -> list[Tensor]:
        levels = [lateral(x) for lateral, x in zip(self.lateral, stages, strict=True)]
        for i in range(len(levels) - 1, 0, -1):
            levels[i - 1] = levels[i - 1] + F.interpolate(levels[i], scale_factor=2.0)
        return levels
