"""Swift's head: one box and its scores for each cell, with no anchors."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from aslant.networks.aligned import assign
from aslant.networks.backbones.swift import plain_unit
from aslant.networks.coders import ShapeCoder
from aslant.networks.heads.anchors import anchor_grid
from aslant.networks.matching import Targets, take
from aslant.networks.sharing import divisor
from aslant.networks.soft_iou import paired_iou_where
from aslant.spec import Architecture

_STRIDES = (8, 16, 32)
_NUMBERS = 7
_PRIOR = 0.005
_FEW = 3  # objects in a crop
_CODER = ShapeCoder()
_CLASS_WEIGHT, _OVERLAP_WEIGHT, _SHAPE_WEIGHT = 0.6, 2.0, 0.25


class SwiftHead(nn.Module):
    first_stage, levels = 1, len(_STRIDES)

    def __init__(self, architecture: Architecture, classes: int) -> None:
        super().__init__()
        width = architecture.neck_width
        self.crowd_discount = architecture.crowd_discount
        self.towers = nn.ModuleList()
        for _ in _STRIDES:
            output = nn.Conv2d(width, _NUMBERS + classes, 1)
            nn.init.normal_(output.weight, std=0.01)
            bias = [0.0] * _NUMBERS + [math.log(_PRIOR / (1 - _PRIOR))] * classes
            output.bias = nn.Parameter(torch.tensor(bias))
            hidden = (plain_unit(width, width) for _ in range(architecture.tower_depth))
            self.towers.append(nn.Sequential(*hidden, output))

    def output_tensors(self) -> list[str]:
        """The names of the weights and biases that have a row for each of `output_rows`."""
        layers = [
            name for name, x in self.named_modules() if getattr(x, "kernel_size", 0) == (1, 1)
        ]
        return [f"{layer}.{kind}" for layer in layers for kind in ("weight", "bias")]

    @staticmethod
    def output_rows(classes: Sequence[str]) -> dict[int | str, int]:
        """Where each number of a box, and each class, is in an output."""
        return {key: row for row, key in enumerate([*range(_NUMBERS), *classes])}

    def _outputs(self, levels: list[Tensor]) -> tuple[Tensor, Tensor]:
        """The cells as squares `(1, 5, K)`, and their values `(B, 7 + C, K)`.

        With the cells last, each step of decoding runs along contiguous memory.
        """
        cells = [anchor_grid(x, s, [1], [1]) for x, s in zip(levels, _STRIDES, strict=True)]
        values = [tower(x).flatten(2).float() for tower, x in zip(self.towers, levels, strict=True)]
        return torch.cat(cells).T.unsqueeze(0), torch.cat(values, 2)

    def forward(self, levels: list[Tensor]) -> tuple[Tensor, Tensor]:
        cells, values = self._outputs(levels)
        boxes = _CODER.decode(cells, values[:, :_NUMBERS], dim=1)
        return boxes.mT, values[:, _NUMBERS:].sigmoid().mT

    def loss(self, levels: list[Tensor], targets: Targets) -> dict[str, Tensor]:
        cells, values = (x.mT for x in self._outputs(levels))
        cells, logits = cells.expand(len(values), -1, -1), values[..., _NUMBERS:]
        deltas = values[..., :_NUMBERS]
        grids = [(s, *x.shape[2:]) for s, x in zip(_STRIDES, levels, strict=True)]
        with torch.no_grad():
            found = assign(grids, cells, _CODER.decode(cells, deltas), logits.sigmoid(), targets)

        # A cell's score learns how good its box is.
        surprise = F.binary_cross_entropy_with_logits(logits, found.scores, reduction="none")
        cells, deltas = take(cells, found.cells), take(deltas, found.cells)
        overlap = paired_iou_where(found.weights > 0, _CODER.decode(cells, deltas), found.boxes)
        # The overlap has no slope where thin boxes miss each other; the distance always has.
        distance = F.smooth_l1_loss(
            deltas, _CODER.encode(cells, found.boxes), reduction="none", beta=0.1
        )
        counts = (targets.labels >= 0).sum(1, keepdim=True)
        share = (1 + counts / _FEW) ** -self.crowd_discount
        weights, taught = found.weights * share, found.taught * share.unsqueeze(2)
        total = divisor(weights.sum())
        return {
            "loss_class": _CLASS_WEIGHT * (surprise * taught).sum() / total,
            "loss_overlap": _OVERLAP_WEIGHT * ((1 - overlap) * weights).sum() / total,
            "loss_shape": _SHAPE_WEIGHT * (distance.sum(-1) * weights).sum() / total,
        }
