"""The oriented proposal network: MIHE-Net's anchors, matching and loss (section 3.4, eq. 13)."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import nms

from aslant.networks.coders import AngleCoder, MidpointCoder, long_side_first, upright_bounds
from aslant.networks.heads.anchors import RATIOS, anchor_grid, per_anchor
from aslant.networks.matching import IGNORED, Rule, Targets, match, sample, take, upright_iou
from aslant.networks.sharing import divisor
from aslant.spec import Architecture

_RULE = Rule(upright_iou, positive=0.7, negative=0.3, rescue=0.3)
_NMS_IOU = 0.8
_NO_LOGIT = -1e4


class Dense(NamedTuple):
    """One level's predictions."""

    anchors: Tensor  # (B, A, 5)
    logits: Tensor  # (B, A)
    deltas: Tensor  # (B, A, 5 or 6)


def survivors(bounds: Tensor, together: bool) -> Tensor:
    """`(B, K)`: which of each image's rectangles `(B, K, 4)`, best first, NMS keeps."""
    shape = bounds.shape[:2]
    if together:  # side by side in one plane, which takes float64 to stay exact
        bounds = bounds.double()
        places = torch.arange(len(bounds), device=bounds.device).view(-1, 1, 1)
        bounds = (bounds + places * (bounds.max() - bounds.min() + 1)).view(1, -1, 4)
    # Ranks stand in for the scores, so that every runtime breaks ties alike.
    ranks = torch.arange(bounds.shape[1], 0, -1, device=bounds.device).to(bounds.dtype)
    kept = [torch.zeros_like(ranks).scatter(0, nms(x, ranks, _NMS_IOU), 1.0) for x in bounds]
    return torch.stack(kept).view(shape) > 0


class ProposalNetwork(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        width = architecture.neck_width
        self.count, self.samples = architecture.proposals, architecture.anchor_samples
        self.coder = MidpointCoder() if architecture.midpoint else AngleCoder()
        self.hidden = nn.Conv2d(width, width, 3, padding=1)
        self.output = nn.Conv2d(width, len(RATIOS) * (1 + len(self.coder.scales)), 1)
        for name, parameter in self.named_parameters():
            nn.init.normal_(parameter, std=0 if name.endswith("bias") else 0.01)

    def forward(self, levels: list[Tensor]) -> list[Dense]:
        result = []
        for i, x in enumerate(levels):
            values = per_anchor(self.output(self.hidden(x).relu()), 1 + len(self.coder.scales))
            anchors = anchor_grid(x, 4 << i, [8]).expand(x.shape[0], -1, -1)
            result.append(Dense(anchors, values[..., 0], values[..., 1:]))
        return result

    def propose(self, dense: list[Dense]) -> tuple[Tensor, Tensor]:
        """A fixed number of proposals `(B, K, 5)`, and which of them `(B, K)` are real."""
        all_boxes, all_logits = [], []
        for anchors, logits, deltas in dense:
            # Padded, so that a level with few anchors gives the same shapes as any other.
            logits, index = F.pad(logits.detach(), (0, self.count), value=_NO_LOGIT).topk(
                self.count
            )
            index = index * (logits > _NO_LOGIT)
            boxes = self.coder.decode(take(anchors, index), take(deltas.detach(), index))
            # On a GPU each call waits for the device; on a CPU its time grows as the square.
            together = boxes.device.type not in ("cpu", "mps")
            kept = survivors(upright_bounds(boxes), together)
            all_boxes.append(boxes)
            all_logits.append(torch.where(kept, logits, _NO_LOGIT))
        logits, index = torch.cat(all_logits, 1).topk(self.count)
        return long_side_first(take(torch.cat(all_boxes, 1), index)), logits > _NO_LOGIT

    def loss(self, dense: list[Dense], targets: Targets) -> dict[str, Tensor]:
        anchors, logits, deltas = (torch.cat(column, 1) for column in zip(*dense, strict=True))
        boxes, labels = match(anchors, targets, _RULE)
        index, labels = sample(labels, self.samples, positive_share=0.5)
        anchors, logits, deltas = take(anchors, index), logits.gather(1, index), take(deltas, index)
        # Objectness knows no classes. Where some are unlabelled, what already looks like an
        # object may be one of those, and is left for the second stage to judge.
        judged = targets.judges(self.coder.decode(anchors, deltas.detach())).all(2) | (logits < 0)
        positive = labels >= 0
        used = positive | ((labels != IGNORED) & judged)
        objectness = F.binary_cross_entropy_with_logits(logits, positive.float(), reduction="none")
        wanted = self.coder.encode(anchors, take(boxes, index))
        distance = F.smooth_l1_loss(deltas, wanted, reduction="none", beta=1 / 9)
        count = divisor(used.sum())
        return {
            "loss_objectness": (objectness * used).sum() / count,
            "loss_proposal": (distance.sum(-1) * positive).sum() / count,
        }
