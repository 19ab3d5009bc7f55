"""Distillation: a loss that makes a network's features carry what a teacher's do."""

import torch
from torch import Tensor

_RIDGE = 0.01


def _standard(features: Tensor) -> Tensor:
    """`(B, C, H, W)` as a row for each cell, with each channel of mean 0 and variance 1."""
    rows = features.permute(0, 2, 3, 1).flatten(0, 2).float()
    variance, mean = torch.var_mean(rows, 0, correction=0)
    return (rows - mean) * (variance + 1e-5).rsqrt()


def _unexplained(own: Tensor, guide: Tensor) -> Tensor:
    x, y = _standard(own), _standard(guide)
    gram, cross = x.T @ x / len(x), x.T @ y / len(x)
    ridge = _RIDGE * torch.eye(len(gram), device=gram.device)
    best: Tensor = torch.linalg.solve_ex(gram + ridge, cross).result
    return 1 - (cross * best).sum(0).mean()


def imitation_loss(own: list[Tensor], guides: list[Tensor]) -> Tensor:
    """The share of the guides' variance that no linear map of `own` explains, from 0 to 1.

    Maps pair off in order, and may differ in width. The linear map is solved for on each batch,
    so there is no adapter to learn or to store.
    """
    with torch.autocast(own[0].device.type, enabled=False):
        return torch.stack([_unexplained(*pair) for pair in zip(own, guides, strict=True)]).mean()
