"""A whole detector, from bytes of pixels to candidate boxes."""

from pathlib import Path

import torch
from torch import Tensor, nn

from aslant.networks.backbones.library import TimmBackbone
from aslant.networks.backbones.mihe import MiheBackbone
from aslant.networks.heads.rcnn import RcnnHead
from aslant.networks.heads.retina import RetinaHead
from aslant.networks.matching import Targets
from aslant.networks.necks.pyramid import Pyramid
from aslant.networks.refiners import build_refiner
from aslant.spec import ModelSpec


class Network(nn.Module):
    """Backbone x refiner x neck x head, as `spec` describes them.

    Pixels are `(B, H, W, 3)` uint8 RGB, with H and W multiples of 32.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, spec: ModelSpec, pretrained: bool | Path = False) -> None:
        super().__init__()
        a = spec.architecture
        self.spec = spec
        self.backbone = (
            MiheBackbone(a)
            if a.backbone == "mihe"
            else TimmBackbone(a.backbone, spec.tile, pretrained)
        )
        self.head = (RcnnHead if a.head == "rcnn" else RetinaHead)(a, len(spec.classes))
        first = self.head.first_stage
        channels = self.backbone.channels[first:]
        self.refiners = nn.ModuleList(
            build_refiner(a, width, stage) for stage, width in enumerate(channels, first + 1)
        )
        self.neck = Pyramid(channels, a.neck_width, bottom_up=a.neck == "pafpn")
        self.register_buffer("mean", 255 * torch.tensor(self.backbone.mean).view(-1, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(self.backbone.std).view(-1, 1, 1))

    def pyramid(self, pixels: Tensor) -> list[Tensor]:
        normalised = (pixels.permute(0, 3, 1, 2).float() - self.mean) / self.std
        stages = self.backbone(normalised)[self.head.first_stage :]
        refined = [refine(x) for refine, x in zip(self.refiners, stages, strict=True)]
        levels: list[Tensor] = self.neck(refined)
        return levels

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Candidates before NMS: boxes `(B, K, 5)` in pixels, and class scores `(B, K, C)`."""
        candidates: tuple[Tensor, Tensor] = self.head(self.pyramid(pixels))
        return candidates

    def loss(self, pixels: Tensor, targets: Targets) -> dict[str, Tensor]:
        """Scalars by name. Training minimises the sum of those that start with `loss_`."""
        return self.head.loss(self.pyramid(pixels), targets)

    def parameter_counts(self) -> dict[str, int]:
        parts = {"parameters": self, "backbone_parameters": self.backbone}
        return {name: sum(p.numel() for p in part.parameters()) for name, part in parts.items()}
