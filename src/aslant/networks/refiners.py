"""Modules that each backbone stage's output passes on its way to the neck."""

import math

import torch
from torch import Tensor, nn

from aslant.networks.mixer import Mixer, Residual
from aslant.spec import Architecture


class EAAM(nn.Module):
    """SkyNet's efficient atrous attention module (eq. 1)."""

    def __init__(self, channels: int, dilations: tuple[int, ...]) -> None:
        super().__init__()
        kernel = max(3, int((math.log2(channels) + 1) / 2) | 1)  # ECA-Net's rule
        self.convolutions = nn.ModuleList(
            nn.Conv1d(1, 1, kernel, padding=rate * (kernel // 2), dilation=rate, bias=False)
            for rate in dilations
        )

    def forward(self, x: Tensor) -> Tensor:
        descriptor = x.mean((2, 3)).unsqueeze(1)
        logits = torch.stack([convolve(descriptor) for convolve in self.convolutions]).sum(0)
        return x * logits.sigmoid().view(x.shape[0], -1, 1, 1)


def build_refiner(architecture: Architecture, channels: int, stage: int) -> nn.Module:
    """The refiner of one stage, counted from 1."""
    a = architecture
    if a.refiner == "eaam":
        return EAAM(channels, a.eaam_dilations)
    if a.refiner == "mihe" and (a.mci or (a.hea and stage in a.hea_stages)):
        return Residual(channels, Mixer(channels, channels // a.refiner_reduction, stage, 0, a))
    return nn.Identity()
