"""Boxes as regression targets relative to a reference box, and back.

Everything is `(..., 5)` in the project's box convention, in float32, and broadcasts.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from aslant.networks.devices import constant

_MAX_LOG_RATIO = math.log(1000 / 16)  # keeps exp() finite while the weights are still random
_MIN_SIDE = 1e-2


def long_side_first(boxes: Tensor) -> Tensor:
    """The same boxes with `w >= h` and the angle in [-pi/2, pi/2)."""
    x, y, w, h, angle = boxes.unbind(-1)
    angle = torch.where(w < h, angle + math.pi / 2, angle)
    angle = angle - math.pi * torch.floor(angle / math.pi + 0.5)
    return torch.stack([x, y, torch.maximum(w, h), torch.minimum(w, h), angle], -1)


def upright_bounds(boxes: Tensor) -> Tensor:
    """`(..., 4)` left, top, right and bottom of the upright rectangle around each box."""
    x, y, w, h, angle = boxes.unbind(-1)
    cos, sin = angle.cos().abs(), angle.sin().abs()
    dx, dy = (w * cos + h * sin) / 2, (w * sin + h * cos) / 2
    return torch.stack([x - dx, y - dy, x + dx, y + dy], -1)


def _turn_into_quarter(boxes: Tensor, start: Tensor | float) -> tuple[Tensor, Tensor, Tensor]:
    """The (w, h, angle) that describes each box with an angle in [start, start + pi/2)."""
    _, _, w, h, angle = boxes.unbind(-1)
    quarters = torch.floor((angle - start) / (math.pi / 2))
    swap = quarters % 2 == 1
    w, h = w.clamp(min=_MIN_SIDE), h.clamp(min=_MIN_SIDE)
    return torch.where(swap, h, w), torch.where(swap, w, h), angle - quarters * (math.pi / 2)


def _grow(side: Tensor, log_ratio: Tensor) -> Tensor:
    return side * log_ratio.clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO).exp()


@dataclass(frozen=True)
class AngleCoder:
    """Five numbers: the centre in the reference's frame, log size ratios, the smallest turn."""

    scales: tuple[float, ...] = (1, 1, 1, 1, 1)

    def encode(self, references: Tensor, boxes: Tensor) -> Tensor:
        x, y, w, h, angle = references.unbind(-1)
        w, h = w.clamp(min=_MIN_SIDE), h.clamp(min=_MIN_SIDE)
        cos, sin = angle.cos(), angle.sin()
        dx, dy = boxes[..., 0] - x, boxes[..., 1] - y
        box_w, box_h, box_angle = _turn_into_quarter(boxes, angle - math.pi / 4)
        centre = [(dx * cos + dy * sin) / w, (dy * cos - dx * sin) / h]
        deltas = torch.stack([*centre, (box_w / w).log(), (box_h / h).log(), box_angle - angle], -1)
        return deltas / constant(self.scales, deltas)

    def decode(self, references: Tensor, deltas: Tensor) -> Tensor:
        x, y, w, h, angle = references.unbind(-1)
        du, dv, dw, dh, turn = (deltas * constant(self.scales, deltas)).unbind(-1)
        cos, sin = angle.cos(), angle.sin()
        centre = [x + du * w * cos - dv * h * sin, y + du * w * sin + dv * h * cos]
        return torch.stack([*centre, _grow(w, dw), _grow(h, dh), angle + turn], -1)


@dataclass(frozen=True)
class MidpointCoder:
    """MIHE-Net's six numbers for upright anchors (eq. 11, 12 and 14).

    Four place the upright rectangle around the box. Alpha slides the box's top corner from the
    midpoint of that rectangle's top edge, and beta its right corner from that of the right edge.
    """

    scales: tuple[float, ...] = (1, 1, 1, 1, 0.5, 0.5)

    def encode(self, references: Tensor, boxes: Tensor) -> Tensor:
        x, y, anchor_w, anchor_h, _ = references.unbind(-1)
        w, h, angle = _turn_into_quarter(boxes, 0.0)
        cos, sin = angle.cos(), angle.sin()
        outer_w, outer_h = w * cos + h * sin, w * sin + h * cos
        centre = [(boxes[..., 0] - x) / anchor_w, (boxes[..., 1] - y) / anchor_h]
        size = [(outer_w / anchor_w).log(), (outer_h / anchor_h).log()]
        offsets = [(h * sin - w * cos) / (2 * outer_w), (w * sin - h * cos) / (2 * outer_h)]
        deltas = torch.stack([*centre, *size, *offsets], -1)
        return deltas / constant(self.scales, deltas)

    def decode(self, references: Tensor, deltas: Tensor) -> Tensor:
        x, y, anchor_w, anchor_h, _ = references.unbind(-1)
        dx, dy, dw, dh, alpha, beta = (deltas * constant(self.scales, deltas)).unbind(-1)
        outer_w, outer_h = _grow(anchor_w, dw), _grow(anchor_h, dh)
        # Eq. 12's corners A and B, from the centre, span a parallelogram. With both diagonals
        # stretched to the longer one's length it is a rectangle, whose sides are B - A and B + A.
        ax, ay = alpha.clamp(-0.5, 0.5) * outer_w, -outer_h / 2
        bx, by = outer_w / 2, beta.clamp(-0.5, 0.5) * outer_h
        a, b = (ax * ax + ay * ay).sqrt(), (bx * bx + by * by).sqrt()
        radius = torch.maximum(a, b)
        to_a, to_b = (-ax / ay).atan() - math.pi / 2, (by / bx).atan()
        half = (to_b - to_a) / 2
        size = [2 * radius * half.sin().abs(), 2 * radius * half.cos().abs()]
        angle = (to_a + to_b) / 2 + math.pi / 2
        return torch.stack([x + dx * anchor_w, y + dy * anchor_h, *size, angle], -1)


@dataclass(frozen=True)
class ShapeCoder:
    """Swift's seven numbers, none of which jumps as a box turns. A reference is a square cell.

    After the centre and the log size come two arrows: one at twice the angle, as long as the log
    of the aspect, and a unit one at four times the angle. The first shrinks to nothing for a
    square, whose angle the second still holds.
    """

    def encode(self, references: Tensor, boxes: Tensor) -> Tensor:
        x, y, side, _, _ = references.unbind(-1)
        w, h = (boxes[..., i].clamp(min=_MIN_SIDE) for i in (2, 3))
        aspect, twice = (w / h).log(), 2 * boxes[..., 4]
        centre = [(boxes[..., 0] - x) / side, (boxes[..., 1] - y) / side]
        arrows = [aspect * twice.cos(), aspect * twice.sin(), (2 * twice).cos(), (2 * twice).sin()]
        return torch.stack([*centre, ((w * h).sqrt() / (2 * side)).log(), *arrows], -1)

    def decode(self, references: Tensor, deltas: Tensor, dim: int = -1) -> Tensor:
        """`dim` is the axis of the numbers, in both inputs and in the result."""
        x, y, side, _, _ = references.unbind(dim)
        dx, dy, size, u, v, p, q = deltas.unbind(dim)
        # Squared as a complex number, the first arrow points along the second. In their sum a
        # long box goes by the first and a square one by the second.
        # Not atan2, whose exported form OpenVINO computes wrongly on AVX2.
        real, imaginary = p + u * u - v * v + 1e-6, q + 2 * u * v
        twice = ((imaginary / real).atan() + (1 - real.sign()) * (math.pi / 2)) / 2
        stretch = (u * twice.cos() + v * twice.sin()) / 2
        sides = [_grow(2 * side, size + stretch), _grow(2 * side, size - stretch)]
        return torch.stack([x + dx * side, y + dy * side, *sides, twice / 2], dim)
