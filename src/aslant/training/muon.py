"""Muon (Jordan et al. 2024): momentum whose update is orthogonalised.

torch's own takes 2-D weights only and treats them one by one. This one flattens convolutions and
stacks the weights of one shape, of which MIHE-Net's backbone has dozens.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from aslant.networks.devices import autocast

_MOMENTUM = 0.95
_QUINTIC = 3.4445, -4.7750, 2.0315
_ADAM_RMS = 0.2  # updates get the size of AdamW's, so that one learning rate suits both


def orthogonalise(matrices: Tensor) -> Tensor:
    """Newton-Schulz: bring the singular values of each of `(N, rows, columns)` near to 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    x: Tensor = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    a, b, c = _QUINTIC
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.to(matrices.dtype)


class Muon(torch.optim.Optimizer):
    def __init__(self, groups: Iterable[dict[str, Any]], precision: str) -> None:
        super().__init__(groups, {})
        self.precision = precision

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is not None:
                    by_shape[weight.shape].append(weight)
            for weights in by_shape.values():
                self._update(weights, group["lr"], group["weight_decay"])

    def _update(self, weights: list[Tensor], rate: float, decay: float) -> None:
        for weight in weights:
            if not self.state[weight]:
                self.state[weight]["momentum"] = torch.zeros_like(weight)
        momenta = [self.state[weight]["momentum"] for weight in weights]
        gradients: list[Any] = [weight.grad for weight in weights]
        torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
        # In the order of memory, which is channels-last: the order of columns makes no difference.
        ahead = [x.movedim(1, -1) for x in torch._foreach_lerp(gradients, momenta, _MOMENTUM)]
        with autocast(weights[0].device, self.precision):
            updates = orthogonalise(torch.stack(ahead).flatten(2))
        size = rate * _ADAM_RMS * max(updates.shape[1:]) ** 0.5
        steps = updates.reshape(-1, *ahead[0].shape).movedim(-1, 2).unbind()
        torch._foreach_mul_(weights, 1 - rate * decay)
        torch._foreach_sub_(weights, steps, alpha=size)
