"""MIHE-Net's mixer: MCI (eq. 1-3), HEA (eq. 4-6) and their join (eq. 8-9)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import stochastic_depth

from aslant.networks.depthwise import Depthwise, depthwise
from aslant.spec import Architecture


def unit(inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> nn.Sequential:
    """Convolution without bias, BatchNorm, SiLU."""
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.SiLU())


class MCI(nn.Module):
    """Multi-kernel context interaction."""

    def __init__(self, channels: int, kernels: tuple[int, ...], dense: bool) -> None:
        super().__init__()
        first = kernels[0]
        self.local = (
            nn.Conv2d(channels, channels, first, padding=first // 2)
            if dense
            else Depthwise(channels, first, first)
        )
        self.sizes = kernels[1:]
        self.branches = nn.ModuleList(Depthwise(channels, size, size) for size in self.sizes)
        self.fuse = unit(channels, channels)

    def summed_kernel(self) -> tuple[Tensor, Tensor]:
        """Eq. 2's branches and eq. 3's identity are linear, so they are one weight and bias."""
        largest = max(self.sizes)
        parameters: list[Tensor] = list(self.branches.parameters())
        weights, biases = parameters[::2], parameters[1::2]
        identity = torch.ones_like(weights[0][..., :1, :1])
        padded = [F.pad(w, [(largest - w.shape[-1]) // 2] * 4) for w in (identity, *weights)]
        return torch.stack(padded).sum(0), torch.stack(biases).sum(0)

    def forward(self, x: Tensor) -> Tensor:
        fused: Tensor = self.fuse(depthwise(self.local(x), *self.summed_kernel()))
        return fused


class HEA(nn.Module):
    """Hierarchical expansion attention: weights in (0, 1). Its strips grow with `depth`."""

    window: Tensor

    def __init__(self, channels: int, depth: int, architecture: Architecture) -> None:
        super().__init__()
        pool, across, down = architecture.hea_kernels
        growth = architecture.hea_growth * depth
        self.pools_globally = architecture.hea_global
        # A constant depthwise kernel is the average pool, and several times quicker.
        window = torch.full((channels, 1, pool, pool), 1 / pool**2)
        self.register_buffer("window", window, persistent=False)
        self.layers = nn.Sequential(
            unit(channels, channels),
            Depthwise(channels, 1, across + growth),
            Depthwise(channels, down + growth, 1),
            unit(channels, channels)[:2],
            nn.Sigmoid(),
        )

    def forward(self, x: Tensor) -> Tensor:
        pooled = x.mean((2, 3), keepdim=True) if self.pools_globally else depthwise(x, self.window)
        weights: Tensor = self.layers(pooled)
        return weights


class Mixer(nn.Module):
    """MCI's features, raised by HEA's attention. `stage` counts from 1 and `depth` from 0."""

    def __init__(
        self, channels: int, inner: int, stage: int, depth: int, architecture: Architecture
    ) -> None:
        super().__init__()
        a = architecture
        self.enter = unit(channels, inner)
        self.mci = MCI(inner, a.mci_kernels, a.mci_dense) if a.mci else nn.Identity()
        self.hea = HEA(inner, depth, a) if a.hea and stage in a.hea_stages else None
        self.leave = unit(inner, channels)

    def forward(self, x: Tensor) -> Tensor:
        x = self.enter(x)
        features = self.mci(x)
        if self.hea is not None:
            features = features * (1 + self.hea(x))
        mixed: Tensor = self.leave(features)
        return mixed


class Residual(nn.Module):
    """`x + scale * branch(BatchNorm(x))`, with a learnt scale a channel and drop-path."""

    def __init__(self, channels: int, branch: nn.Module, drop_path: float = 0.0) -> None:
        super().__init__()
        self.norm = nn.BatchNorm2d(channels)
        self.branch = branch
        # A small start keeps a deep stack, or a pretrained backbone's features, near identity.
        self.scale = nn.Parameter(torch.full((channels,), 0.1))
        self.drop_path = drop_path

    def forward(self, x: Tensor) -> Tensor:
        scale = self.scale.to(x.dtype).view(1, -1, 1, 1)
        if self.training and self.drop_path:
            scale = stochastic_depth(scale.expand(len(x), -1, 1, 1), self.drop_path, "row")
        result: Tensor = x + self.branch(self.norm(x)) * scale
        return result
