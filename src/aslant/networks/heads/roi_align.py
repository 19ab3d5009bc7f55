"""Rotated RoIAlign by `grid_sample`: 7x7 bins, 2x2 samples a bin, half-pixel aligned."""

import torch
import torch.nn.functional as F
from torch import Tensor

BINS = 7
_SAMPLES = 2
_FINEST_STRIDE = 4
_FINEST_SIDE = 56  # level = floor(log2(sqrt(w * h) / 56))


class Atlas:
    """Pyramid levels stacked in one image, so that each RoI is sampled once, on its own level.

    A row of zeros lies under each level, and samples beyond a level's edge are held in the zeros.
    """

    def __init__(self, levels: list[Tensor]) -> None:
        self.levels = len(levels)
        height, width = levels[0].shape[2:]
        padded = [F.pad(x, (0, width - x.shape[3], 0, 1)) for x in levels]
        self.image = torch.cat(padded, 2).float().contiguous()
        # Tensors, not numbers, so that an exported graph follows its input's size.
        self.height, self.width, self.rows = (
            self.image.new_full((), size) for size in (height, width, self.image.shape[2])
        )

    def align(self, rois: Tensor) -> Tensor:
        """Features `(B * K, C, 7, 7)` of RoIs `(B, K, 5)`; each box's w runs along the columns."""
        x, y, w, h, angle = rois[..., None, None].unbind(2)
        level = torch.zeros_like(x)
        shrink = torch.ones_like(x)
        for i in range(1, self.levels):
            coarser = (w * h >= (_FINEST_SIDE << i) ** 2).float()
            level, shrink = level + coarser, shrink * (1 - coarser / 2)

        side = BINS * _SAMPLES
        steps = (torch.arange(side, device=rois.device) + 0.5) / side - 0.5
        along, across = w * steps, h * steps.unsqueeze(1)
        cos, sin, scale = angle.cos(), angle.sin(), shrink / _FINEST_STRIDE
        column = (x + along * cos - across * sin) * scale
        row = (y + along * sin + across * cos) * scale
        row = torch.minimum(row.clamp(min=-0.5), self.height * shrink + 0.5)
        row = row + 2 * self.height * (1 - shrink) + level  # the levels and gutters above

        grid = torch.stack([column * (2 / self.width) - 1, row * (2 / self.rows) - 1], -1)
        samples = F.grid_sample(self.image, grid.flatten(1, 2), align_corners=False)
        bins = F.avg_pool2d(samples, _SAMPLES).permute(0, 2, 3, 1)
        return bins.reshape(-1, BINS, BINS, self.image.shape[1]).permute(0, 3, 1, 2)
