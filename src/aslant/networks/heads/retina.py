"""Rotated RetinaNet's head, regressing either an angle or MIHE-Net's midpoint offsets."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import sigmoid_focal_loss

from aslant.networks.coders import AngleCoder, MidpointCoder
from aslant.networks.heads.anchors import RATIOS, anchor_grid, per_anchor
from aslant.networks.matching import IGNORED, Rule, Targets, match, upright_iou
from aslant.networks.sharing import divisor
from aslant.networks.soft_iou import paired_iou_where
from aslant.spec import Architecture

_SIZES = tuple(4 * 2 ** (i / 3) for i in range(3))
_PRIOR = 0.01
_GROUP = 8  # channels that are normalised together
# By rotated IoU, no upright anchor reaches 0.5 with a slanting ship, which is then hardly learnt.
_RULE = Rule(upright_iou, positive=0.5, negative=0.4, rescue=0.0)


def _tower(architecture: Architecture, values: int, bias: float) -> nn.Sequential:
    width = architecture.neck_width
    layers = nn.Sequential()
    for _ in range(architecture.tower_depth):
        hidden = nn.Conv2d(width, width, 3, padding=1)
        # RetinaNet's deviation of 0.01 at 256 channels, with the same gain at any width.
        nn.init.normal_(hidden.weight, std=0.16 / math.sqrt(width))
        layers.append(hidden)
        if architecture.tower_norm:
            layers.append(nn.GroupNorm(width // math.gcd(width, _GROUP), width))
        layers.append(nn.ReLU(inplace=True))
    output = nn.Conv2d(width, len(_SIZES) * len(RATIOS) * values, 3, padding=1)
    nn.init.normal_(output.weight, std=0.01)
    layers.append(output)
    for layer in layers:
        if isinstance(layer, nn.Conv2d) and layer.bias is not None:
            nn.init.constant_(layer.bias, bias if layer is output else 0)
    return layers


def _quality_focal_loss(logits: Tensor, wanted: Tensor) -> Tensor:
    """The focal loss for scores anywhere from 0 to 1 (Li et al. 2020)."""
    surprise = F.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
    return surprise * (logits.sigmoid() - wanted).square()


class RetinaHead(nn.Module):
    first_stage, levels = 1, 5  # strides 8-128

    def __init__(self, architecture: Architecture, classes: int) -> None:
        super().__init__()
        self.classes, self.overlap_loss = classes, architecture.overlap_loss
        self.coder = MidpointCoder() if architecture.midpoint else AngleCoder()
        self.classify = _tower(architecture, classes, math.log(_PRIOR / (1 - _PRIOR)))
        self.regress = _tower(architecture, len(self.coder.scales), 0)

    def _outputs(self, levels: list[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        anchors = torch.cat([anchor_grid(x, 8 << i, _SIZES) for i, x in enumerate(levels)])
        logits = [per_anchor(self.classify(x), self.classes) for x in levels]
        deltas = [per_anchor(self.regress(x), len(self.coder.scales)) for x in levels]
        return anchors.unsqueeze(0), torch.cat(logits, 1), torch.cat(deltas, 1)

    def forward(self, levels: list[Tensor]) -> tuple[Tensor, Tensor]:
        anchors, logits, deltas = self._outputs(levels)
        return self.coder.decode(anchors, deltas), logits.sigmoid()

    def loss(self, levels: list[Tensor], targets: Targets) -> dict[str, Tensor]:
        anchors, logits, deltas = self._outputs(levels)
        anchors = anchors.expand(len(logits), -1, -1)
        boxes, labels = match(anchors, targets, _RULE)
        positive = labels >= 0
        wanted = labels.unsqueeze(-1) == torch.arange(self.classes, device=labels.device)
        found = self.coder.decode(anchors, deltas if self.overlap_loss else deltas.detach())
        distance = F.l1_loss(deltas, self.coder.encode(anchors, boxes), reduction="none").sum(-1)
        sums = {"loss_box": (distance * positive).sum()}
        if self.overlap_loss:
            overlap = paired_iou_where(positive, found, boxes)
            focal = 2 * _quality_focal_loss(logits, wanted * overlap.detach().unsqueeze(2))
            sums["loss_box"] = sums["loss_box"] / 2
            sums["loss_overlap"] = 2 * ((1 - overlap) * positive).sum()
        else:
            focal = sigmoid_focal_loss(logits, wanted.float(), alpha=0.25, gamma=2)
        judged = targets.judges(found.detach()) | positive.unsqueeze(2)
        sums = {"loss_class": ((focal * judged).sum(-1) * (labels != IGNORED)).sum()} | sums
        count = divisor(positive.sum())
        return {name: value / count for name, value in sums.items()}
