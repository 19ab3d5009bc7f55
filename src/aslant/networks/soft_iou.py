"""Exact IoU of paired rotated boxes, with gradients, for losses and assignment."""

import torch
from torch import Tensor

from aslant.networks.devices import constant

_TINY = 1e-4


def _mean_clamped(start: Tensor, end: Tensor, limit: Tensor) -> Tensor:
    """The mean of x clamped to [-limit, limit], as x runs evenly from `start` to `end`."""
    low, high = torch.minimum(start, end) - _TINY, torch.maximum(start, end) + _TINY
    first, last = low.clamp(-limit, limit), high.clamp(-limit, limit)
    span = (high - low).clamp(min=_TINY)
    below, above = ((-limit - low) / span).clamp(0, 1), ((high - limit) / span).clamp(0, 1)
    return (above - below) * limit + (1 - above - below) * (first + last) / 2


def paired_iou(a: Tensor, b: Tensor) -> Tensor:
    """IoU of `(..., 5)` boxes that broadcast.

    Seen from b, which is then upright, pressing a's outline into b traces their intersection.
    Its area is the integral of x dy around that outline, which has a closed form on each edge
    and so needs no list of vertices.
    """
    ax, ay, aw, ah, a_angle = a.unsqueeze(-1).unbind(-2)
    bx, by, bw, bh, b_angle = b.unsqueeze(-1).unbind(-2)
    along = aw * constant((-0.5, 0.5, 0.5, -0.5), a)
    across = ah * constant((-0.5, -0.5, 0.5, 0.5), a)
    cos, sin = b_angle.cos(), b_angle.sin()
    turn_cos, turn_sin = (a_angle - b_angle).cos(), (a_angle - b_angle).sin()
    x0 = (ax - bx) * cos + (ay - by) * sin + along * turn_cos - across * turn_sin
    y0 = (ay - by) * cos - (ax - bx) * sin + along * turn_sin + across * turn_cos
    x1, y1 = x0.roll(-1, -1), y0.roll(-1, -1)

    top, bottom = y0.clamp(-bh / 2, bh / 2), y1.clamp(-bh / 2, bh / 2)
    rise = torch.where((y1 - y0).abs() < _TINY, _TINY, y1 - y0)
    start, end = (x0 + (x1 - x0) * ((y - y0) / rise).clamp(0, 1) for y in (top, bottom))
    shared = (_mean_clamped(start, end, bw / 2) * (bottom - top)).sum(-1).clamp(min=0)
    return (shared / ((aw * ah + bw * bh)[..., 0] - shared).clamp(min=_TINY)).clamp(max=1)


def paired_iou_where(wanted: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """`paired_iou`, and 0 where it is not wanted. A crowded image pads a batch with many such."""
    if wanted.device.type != "cpu":  # there, picking them out would wait for the device
        return paired_iou(a, b) * wanted
    a, b = (x.expand(*wanted.shape, 5) for x in (a, b))
    return a.new_zeros(wanted.shape).masked_scatter(wanted, paired_iou(a[wanted], b[wanted]))
