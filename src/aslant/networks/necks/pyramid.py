"""The feature pyramid (FPN), and its variant with a bottom-up pass (PAFPN) that SkyNet uses."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from aslant.networks.necks.top_down import summed_down


class Pyramid(nn.Module):
    """`levels` maps of `width` channels, finest first.

    One level more than there are stages is made by subsampling, as in Oriented R-CNN. Two more
    come from convolutions on the coarsest stage, as in RetinaNet.
    """

    def __init__(self, channels: Sequence[int], width: int, bottom_up: bool, levels: int) -> None:
        super().__init__()
        self.more = levels - len(channels)

        def convolutions(inputs: Sequence[int], kernel: int, stride: int = 1) -> nn.ModuleList:
            return nn.ModuleList(nn.Conv2d(c, width, kernel, stride, kernel // 2) for c in inputs)

        rising = [width] * (len(channels) - 1) if bottom_up else []
        self.lateral = convolutions(channels, 1)
        self.smooth = convolutions([width] * len(channels), 3)
        self.down = convolutions(rising, 3, 2)
        self.smooth_again = convolutions(rising, 3)
        self.extra = convolutions([channels[-1], width] if self.more == 2 else [], 3, 2)
        for name, parameter in self.named_parameters():
            (nn.init.zeros_ if name.endswith("bias") else nn.init.xavier_uniform_)(parameter)

    def forward(self, stages: list[Tensor]) -> list[Tensor]:
        levels = summed_down([lateral(x) for lateral, x in zip(self.lateral, stages, strict=True)])
        levels = [smooth(x) for smooth, x in zip(self.smooth, levels, strict=True)]
        for i, down in enumerate(self.down):
            levels[i + 1] = levels[i + 1] + down(levels[i])
        for i, smooth in enumerate(self.smooth_again):
            levels[i + 1] = smooth(levels[i + 1])
        if self.more == 1:
            return [*levels, F.max_pool2d(levels[-1], 1, 2)]
        x = stages[-1]
        return levels + [x := extra(x) for extra in self.extra]
