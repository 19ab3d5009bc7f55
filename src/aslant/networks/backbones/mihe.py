"""MIHE-Net's four-stage backbone (section 3.3, eq. 7 and 10)."""

import torch
from torch import Tensor, nn

from aslant.networks.depthwise import Depthwise
from aslant.networks.mixer import Mixer, Residual, unit
from aslant.spec import Architecture

# (expansion, depthwise kernel) of the FFN that runs beside each stage's blocks
_STAGE_FFNS = ((8, 5), (8, 7), (4, 9), (4, 11))


class GatedFFN(nn.Module):
    """LayerNorm, expansion, a depthwise convolution, a gate from the global mean, projection."""

    def __init__(self, channels: int, expansion: int, kernel: int) -> None:
        super().__init__()
        hidden = channels * expansion
        self.norm = nn.LayerNorm(channels)
        self.expand = nn.Conv2d(channels, hidden, 1)
        self.spatial = Depthwise(hidden, kernel, kernel)
        self.project = nn.Conv2d(hidden, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        x = self.spatial(self.expand(x))
        projected: Tensor = self.project(x * x.mean((2, 3), keepdim=True).sigmoid())
        return projected


class Stage(nn.Module):
    """Halve the resolution, send half the channels through an FFN and half through the blocks."""

    def __init__(self, inputs: int, index: int, architecture: Architecture) -> None:
        super().__init__()
        a = architecture
        width = a.stage_widths[index]
        half = width // 2
        self.enter = nn.Sequential(unit(inputs, width, 3, 2), unit(width, width, a.stage_kernel))
        self.ffn = (
            GatedFFN(half, *_STAGE_FFNS[index])
            if a.stage_ffn == "gated"
            else nn.Sequential(unit(half, half, 3), unit(half, half, 3))
        )
        self.blocks = nn.Sequential()
        for depth in range(a.stage_blocks[index]):
            drop = (
                a.drop_path
                * (sum(a.stage_blocks[:index]) + depth)
                / max(1, sum(a.stage_blocks) - 1)
            )
            self.blocks.append(Residual(half, Mixer(half, half, index + 1, depth, a), drop))
            self.blocks.append(Residual(half, GatedFFN(half, 4, 3), drop))
        self.leave = nn.Sequential(unit(width, width), unit(width, width))

    def forward(self, x: Tensor) -> Tensor:
        first, second = (
            half.contiguous(memory_format=torch.channels_last) for half in self.enter(x).chunk(2, 1)
        )
        joined: Tensor = self.leave(torch.cat([first + self.ffn(first), self.blocks(second)], 1))
        return joined


class MiheBackbone(nn.Module):
    mean = (0.45, 0.45, 0.45)
    std = (0.225, 0.225, 0.225)

    def __init__(self, architecture: Architecture, bands: int = 3) -> None:
        super().__init__()
        stem = architecture.stem_width
        self.channels = list(architecture.stage_widths)
        self.stem = nn.Sequential(unit(bands, stem, 3, 2), unit(stem, stem, 3), unit(stem, stem, 3))
        self.stages = nn.ModuleList(
            Stage(inputs, index, architecture)
            for index, inputs in enumerate([stem, *self.channels[:3]])
        )

    def forward(self, x: Tensor) -> list[Tensor]:
        x = self.stem(x)
        return [x := stage(x) for stage in self.stages]
