"""Swift's neck: a top-down sum, whose smoothing is left to the head's own convolutions."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from aslant.networks.backbones.swift import plain_unit


def summed_down(levels: list[Tensor]) -> list[Tensor]:
    """Each level, finest first, plus all the coarser ones."""
    sums = levels[-1:]
    for level in levels[-2::-1]:  # on CUDA, autocast gives the enlarged one in fp32
        sums.insert(0, level + F.interpolate(sums[0], scale_factor=2.0).to(level.dtype))
    return sums


class TopDown(nn.Module):
    """One level of `width` channels for each stage, finest first."""

    def __init__(self, channels: Sequence[int], width: int) -> None:
        super().__init__()
        self.lateral = nn.ModuleList(plain_unit(c, width, 1) for c in channels)

    def forward(self, stages: list[Tensor]) -> list[Tensor]:
        return summed_down([lateral(x) for lateral, x in zip(self.lateral, stages, strict=True)])
