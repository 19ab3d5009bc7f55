"""The two-stage head of Oriented R-CNN, MIHE-Net and SkyNet: propose, then judge each proposal."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from aslant.networks.coders import AngleCoder, long_side_first
from aslant.networks.heads.mixture import Mixture
from aslant.networks.heads.proposals import ProposalNetwork
from aslant.networks.heads.roi_align import Atlas
from aslant.networks.matching import IGNORED, Rule, Targets, match, rotated_iou, sample, take
from aslant.networks.sharing import divisor
from aslant.spec import Architecture

_RULE = Rule(rotated_iou, positive=0.5, negative=0.5)
_CODER = AngleCoder(scales=(0.1, 0.1, 0.2, 0.2, 0.1))
_ROIS_AT_ONCE = 256


class RcnnHead(nn.Module):
    first_stage, levels = 0, 5  # strides 4-64

    def __init__(self, architecture: Architecture, classes: int) -> None:
        super().__init__()
        self.classes = classes
        self.samples, self.jitter = architecture.roi_samples, architecture.roi_jitter
        self.proposer = ProposalNetwork(architecture)
        self.mixture = Mixture(architecture, classes)

    def forward(self, levels: list[Tensor]) -> tuple[Tensor, Tensor]:
        rois, real = self.proposer.propose(self.proposer(levels))
        atlas = Atlas(levels[:4])
        chunks = (rois,) if torch.compiler.is_exporting() else torch.split(rois, _ROIS_AT_ONCE, 1)
        outputs = torch.cat(
            [self.mixture(atlas.align(x))[0].view(*x.shape[:2], -1) for x in chunks], 1
        )
        scores = outputs[..., :-5].softmax(-1)[..., :-1] * real.unsqueeze(-1)
        return _CODER.decode(rois, outputs[..., -5:]), scores

    def loss(self, levels: list[Tensor], targets: Targets) -> dict[str, Tensor]:
        dense = self.proposer(levels)
        rois, wanted, labels = self._examples(*self.proposer.propose(dense), targets)
        outputs, routing = self.mixture(Atlas(levels[:4]).align(rois))
        labels = labels.flatten()
        positive, used = labels >= 0, labels != IGNORED
        # Cross-entropy, except that an unlabelled class is as right an answer as background.
        unjudged = F.pad(~targets.judges(rois).flatten(0, 1), (0, 1), value=True)
        own = labels.unsqueeze(1) == torch.arange(self.classes + 1, device=labels.device)
        right, logits = torch.where(positive.unsqueeze(1), own, unjudged), outputs[:, :-5]
        surprise = logits.logsumexp(1) - logits.masked_fill(~right, -torch.inf).logsumexp(1)
        distance = F.smooth_l1_loss(outputs[:, -5:], wanted.flatten(0, 1), reduction="none")
        count = divisor(used.sum())
        return {
            **self.proposer.loss(dense, targets),
            "loss_class": (surprise * used).sum() / count,
            "loss_box": (distance.sum(1) * positive).sum() / count,
            **routing,
        }

    def _examples(
        self, proposals: Tensor, real: Tensor, targets: Targets
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Sample RoIs from the proposals and the objects themselves: boxes, deltas and labels."""
        present = targets.labels >= 0
        rois, usable = [proposals, targets.boxes], [real, present]
        if self.jitter:
            # Near misses around the objects teach regression before the proposals are any good.
            index = torch.multinomial(present + 1e-9, self.jitter, replacement=True)
            boxes = take(targets.boxes, index)
            rois.append(_CODER.decode(boxes, torch.randn_like(boxes)))
            usable.append(present.gather(1, index))
        candidates = long_side_first(torch.cat(rois, 1))
        boxes, labels = match(candidates, targets, _RULE)
        labels = labels.masked_fill(~torch.cat(usable, 1), IGNORED)
        index, labels = sample(labels, self.samples, positive_share=0.25)
        chosen = take(candidates, index)
        return chosen, _CODER.encode(chosen, take(boxes, index)), labels
