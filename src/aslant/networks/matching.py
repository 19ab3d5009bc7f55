"""Which anchors and proposals learn from which objects."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torchvision.ops import box_iou

from aslant.geometry.overlap import iou
from aslant.networks.coders import upright_bounds
from aslant.networks.soft_iou import paired_iou

BACKGROUND = -1  # also the label of the rows that pad `Targets`
IGNORED = -2  # teaches neither an object nor background

_PAIRS_AT_ONCE = 2**22
_TIE = 1e-4  # of an IoU; above the rounding of float32


class Targets(NamedTuple):
    """The objects of a batch, padded with boxes of no size to a common count of at least one."""

    boxes: Tensor  # (B, G, 5)
    labels: Tensor  # (B, G): a class, IGNORED or BACKGROUND
    labelled: Tensor  # (B, C): the classes that each image's labellers looked for
    min_size: Tensor  # (B,): and from what length

    def judges(self, boxes: Tensor) -> Tensor:
        """`(B, K, C)`: whether no label at a box `(B, K, 5)` means that the class is not there."""
        large = boxes[..., 2:4].amax(2) >= self.min_size.unsqueeze(1)
        return large.unsqueeze(2) & self.labelled.unsqueeze(1)


class Rule(NamedTuple):
    """How candidates are matched. `overlap` maps `(B, G, 5)` and `(B, A, 5)` to `(B, G, A)`."""

    overlap: Callable[[Tensor, Tensor], Tensor]
    positive: float  # from this IoU a candidate takes the object
    negative: float  # below this it is background
    rescue: float | None = None  # an object's best candidates are positive above this


def take(rows: Tensor, index: Tensor) -> Tensor:
    """`rows[b, index[b, k]]` for `(B, N, D)` rows and a `(B, K)` index."""
    return rows.gather(1, index.unsqueeze(-1).expand(-1, -1, rows.shape[-1]))


def upright_iou(objects: Tensor, candidates: Tensor) -> Tensor:
    """IoU of the upright rectangles around the boxes."""
    result: Tensor = box_iou(upright_bounds(objects), upright_bounds(candidates))
    return result


def rotated_iou(objects: Tensor, candidates: Tensor) -> Tensor:
    """Exact IoU of the boxes themselves."""
    if objects.device.type not in ("cpu", "mps"):
        return paired_iou(objects.unsqueeze(2), candidates.unsqueeze(1))
    # The spatial index is built over the second argument, and the objects are the fewer.
    pairs = zip(candidates.nan_to_num(0, 0, 0).cpu().numpy(), objects.cpu().numpy(), strict=True)
    return torch.stack([torch.from_numpy(iou(*pair)).float().T for pair in pairs]).to(objects)


@torch.no_grad()
def match(candidates: Tensor, targets: Targets, rule: Rule) -> tuple[Tensor, Tensor]:
    """For each of the `(B, A, 5)` candidates, the box and the label that it should predict."""
    batch, count, _ = candidates.shape
    best = candidates.new_zeros(batch, count)
    owner = torch.zeros_like(best, dtype=torch.long)
    step = max(1, _PAIRS_AT_ONCE // (batch * count))
    for start in range(0, targets.boxes.shape[1], step):
        overlap = rule.overlap(targets.boxes[:, start : start + step], candidates)
        if rule.rescue is not None:
            top = overlap.amax(2, keepdim=True)
            # Lifted above any IoU, so that the object which needs this candidate gets it.
            overlap = overlap + ((overlap >= top * (1 - _TIE)) & (top > rule.rescue))
        value, index = overlap.max(1)
        owner = torch.where(value > best, index + start, owner)
        best = torch.maximum(best, value)
    labels = torch.where(best >= rule.positive, targets.labels.gather(1, owner), IGNORED)
    return take(targets.boxes, owner), labels.masked_fill(best < rule.negative, BACKGROUND)


def sample(labels: Tensor, count: int, positive_share: float) -> tuple[Tensor, Tensor]:
    """Draw `count` of each row of `(B, A)` labels, objects up to a share and then background.

    Returns their `(B, count)` indices and labels, IGNORED where too few were left to draw.
    """
    count = min(count, labels.shape[1])
    luck = torch.rand(labels.shape, device=labels.device)
    quota = max(1, int(count * positive_share))
    value, index = torch.where(labels >= 0, luck + 2, 0).topk(quota)
    priority = torch.where(labels == BACKGROUND, luck + 1, 0).scatter_add(1, index, value)
    value, index = priority.topk(count)
    return index, labels.gather(1, index).masked_fill(value == 0, IGNORED)
