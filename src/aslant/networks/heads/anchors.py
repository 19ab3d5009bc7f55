"""Upright anchors, and dense predictions laid out in their order."""

from collections.abc import Sequence

import torch
from torch import Tensor

from aslant.networks.devices import constant

RATIOS = (0.5, 1.0, 2.0)


def anchor_grid(
    level: Tensor, stride: int, sizes: Sequence[float], ratios: Sequence[float] = RATIOS
) -> Tensor:
    """`(H * W * A, 5)` anchors at the cells' centres: each size, in strides, at each ratio."""
    sides = ((stride * s / r**0.5, stride * s * r**0.5) for s in sizes for r in ratios)
    shapes = constant(tuple((0, 0, w, h, 0) for w, h in sides), level)
    y, x = ((torch.arange(n, device=level.device) + 0.5) * stride for n in level.shape[2:])
    axes = torch.eye(5, device=level.device)
    return (x.view(1, -1, 1, 1) * axes[0] + y.view(-1, 1, 1, 1) * axes[1] + shapes).view(-1, 5)


def per_anchor(output: Tensor, values: int) -> Tensor:
    """`(B, A * values, H, W)` as float32 `(B, H * W * A, values)`."""
    return output.permute(0, 2, 3, 1).reshape(output.shape[0], -1, values).float()
