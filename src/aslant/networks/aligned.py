"""Task-aligned assignment: an object is learnt by the cells that already predict it best.

Only the cells around an object's centre compete for it, so the work grows with the number of
objects and not with objects times cells.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from aslant.networks.matching import IGNORED, Targets, take
from aslant.networks.soft_iou import paired_iou_where

_WINDOW = 5  # cells a side, on each level
_CELLS_AN_OBJECT = 8
_OVERLAP_POWER = 4
_LEAST_SCORE = 0.1  # so that an object is sought from the start, when no box overlaps it


class Assignment(NamedTuple):
    cells: Tensor  # (B, P) indices of the cells that learn a box
    boxes: Tensor  # (B, P, 5)
    weights: Tensor  # (B, P); 0 for the slots that are not used
    scores: Tensor  # (B, K, C) wanted of every cell
    taught: Tensor  # (B, K, C); false where the labels leave it open


def _near(grids: Sequence[Sequence[int]], boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Indices `(B, G, N)` of the cells around each centre, and whether each is on its grid."""
    steps = torch.arange(_WINDOW, device=boxes.device) - _WINDOW // 2
    indices, valid, first = [], [], 0
    for stride, rows, columns in grids:
        column = (boxes[..., 0, None, None] / stride).floor().long() + steps
        row = (boxes[..., 1, None, None] / stride).floor().long() + steps.unsqueeze(1)
        on_grid = (column >= 0) & (column < columns) & (row >= 0) & (row < rows)
        indices.append(((first + row * columns + column) * on_grid).flatten(2))
        valid.append(on_grid.flatten(2))
        first += rows * columns
    return torch.cat(indices, 2), torch.cat(valid, 2)


def _inside(cells: Tensor, boxes: Tensor, least: float) -> Tensor:
    """Whether cells' centres are in boxes, whose sides count as no shorter than `least`."""
    x, y, w, h, angle = boxes.unbind(-1)
    dx, dy, cos, sin = cells[..., 0] - x, cells[..., 1] - y, angle.cos(), angle.sin()
    return ((dx * cos + dy * sin).abs() <= w.clamp(min=least) / 2) & (
        (dy * cos - dx * sin).abs() <= h.clamp(min=least) / 2
    )


def assign(
    grids: Sequence[Sequence[int]], cells: Tensor, boxes: Tensor, scores: Tensor, targets: Targets
) -> Assignment:
    """Match boxes `(B, K, 5)` and scores `(B, K, C)` from grids of (stride, rows, columns)."""
    batch, count, classes = scores.shape
    objects, labels = targets.boxes.unsqueeze(2), targets.labels.unsqueeze(2)
    index, valid = _near(grids, targets.boxes)
    flat = index.flatten(1)
    # At one and a half cells of the finest level, a box holds a centre however it is turned.
    valid &= _inside(take(cells, flat).view(*index.shape, 5), objects, 1.5 * grids[0][0])
    ignored = scores.new_zeros(batch, count).scatter_add(
        1, flat, (valid & (labels == IGNORED)).flatten(1).float()
    )
    valid &= labels >= 0

    overlap = paired_iou_where(valid, take(boxes, flat).view(*index.shape, 5), objects)
    slots = index * classes + labels.clamp(min=0)
    score = scores.flatten(1).gather(1, slots.flatten(1)).view_as(overlap)
    fitness = ((score + 1e-6).sqrt() * (overlap + 0.02) ** _OVERLAP_POWER).masked_fill(~valid, 0)
    fitness, best = fitness.topk(_CELLS_AN_OBJECT)
    index, slots, overlap = (x.gather(2, best) for x in (index, slots, overlap))

    # A cell that several objects want goes to the one that its box overlaps most.
    claim = torch.where(fitness > 0, overlap + 1, 0).flatten(1)
    strongest = claim.new_zeros(batch, count).scatter_reduce(1, index.flatten(1), claim, "amax")
    won = (claim >= strongest.gather(1, index.flatten(1))).view_as(index) & (fitness > 0)
    fitness, overlap = fitness * won, overlap * won
    weights = fitness / fitness.amax(2, keepdim=True).clamp(min=1e-20)
    # Only the score is scaled by the fit. If the weight were, a hard object would stay neglected.
    quality = (weights * overlap.amax(2, keepdim=True).clamp(min=_LEAST_SCORE)).flatten(1)
    wanted = scores.new_zeros(batch, count * classes)
    wanted = wanted.scatter_reduce(1, slots.flatten(1), quality, "amax").view_as(scores)
    return Assignment(
        index.flatten(1),
        objects.expand(-1, -1, _CELLS_AN_OBJECT, -1).flatten(1, 2),
        weights.flatten(1),
        wanted,
        ((ignored == 0).unsqueeze(2) & targets.judges(boxes)) | (strongest > 0).unsqueeze(2),
    )
