"""A whole detector, from bytes of pixels to candidate boxes."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from aslant.networks.backbones.library import TimmBackbone
from aslant.networks.backbones.mihe import MiheBackbone
from aslant.networks.backbones.swift import SwiftBackbone
from aslant.networks.heads.rcnn import RcnnHead
from aslant.networks.heads.retina import RetinaHead
from aslant.networks.heads.swift import SwiftHead
from aslant.networks.imitation import imitation_loss
from aslant.networks.matching import Targets
from aslant.networks.necks.pyramid import Pyramid
from aslant.networks.necks.top_down import TopDown
from aslant.networks.refiners import build_refiner
from aslant.spec import ModelSpec

_BACKBONES: dict[str, Any] = {"mihe": MiheBackbone, "swift": SwiftBackbone}
_HEADS: dict[str, Any] = {"rcnn": RcnnHead, "retina": RetinaHead, "swift": SwiftHead}


class Network(nn.Module):
    """Backbone x refiner x neck x head, as `spec` describes them.

    Pixels are `(B, H, W, bands)` uint8, with H and W multiples of 32.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, spec: ModelSpec, pretrained: bool | Path = False) -> None:
        super().__init__()
        a, bands = spec.architecture, len(spec.bands)
        self.spec = spec
        self.backbone: TimmBackbone | MiheBackbone | SwiftBackbone = (
            TimmBackbone(a.backbone, spec.tile, bands, pretrained)
            if a.from_timm
            else _BACKBONES[a.backbone](a, bands)
        )
        self.head: RcnnHead | RetinaHead | SwiftHead = _HEADS[a.head](a, len(spec.classes))
        first = self.head.first_stage
        channels = self.backbone.channels[first:]
        self.refiners = nn.ModuleList(
            build_refiner(a, width, stage) for stage, width in enumerate(channels, first + 1)
        )
        self.neck = (
            TopDown(channels, a.neck_width)
            if a.neck == "top-down"
            else Pyramid(channels, a.neck_width, a.neck == "pafpn", self.head.levels)
        )
        if not isinstance(self.backbone, SwiftBackbone):
            for name in ("mean", "std"):
                rgb = 255 * torch.tensor(getattr(self.backbone, name)).view(-1, 1, 1)
                self.register_buffer(name, rgb if bands == 3 else rgb.mean().repeat(bands, 1, 1))

    def features(self, pixels: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """The backbone's four stages, and the neck's levels; both finest first."""
        if not isinstance(self.backbone, SwiftBackbone):
            pixels = (pixels.permute(0, 3, 1, 2).float() - self.mean) / self.std
        stages = self.backbone(pixels)
        used = zip(self.refiners, stages[self.head.first_stage :], strict=True)
        return stages, self.neck([refine(x) for refine, x in used])

    def imitated(self, stages: list[Tensor], levels: list[Tensor]) -> list[Tensor]:
        """Of those features, the ones at strides 8 to 32, which every network has."""
        return [*stages[1:], *levels[1 - self.head.first_stage :][:3]]

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Candidates before NMS: boxes `(B, K, 5)` in pixels, and class scores `(B, K, C)`."""
        candidates: tuple[Tensor, Tensor] = self.head(self.features(pixels)[1])
        return candidates

    def loss(
        self, pixels: Tensor, targets: Targets, guides: list[Tensor] | None = None
    ) -> dict[str, Tensor]:
        """Scalars by name. Training minimises the sum of those that start with `loss_`.

        `guides` are a teacher's `imitated` features of the same pixels.
        """
        stages, levels = self.features(pixels)
        values = self.head.loss(levels, targets)
        if guides:
            values["loss_imitation"] = imitation_loss(self.imitated(stages, levels), guides)
        return values

    def parameter_counts(self) -> dict[str, int]:
        parts = {"parameters": self, "backbone_parameters": self.backbone}
        return {name: sum(p.numel() for p in part.parameters()) for name, part in parts.items()}
