"""Muon (Jordan et al. 2024): momentum whose update is orthogonalised.

torch's own takes 2-D weights only and treats them one by one. This one flattens convolutions and
stacks the weights of one shape, of which MIHE-Net's backbone has dozens.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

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


def directions(*momenta: Tensor) -> list[Tensor]:
    """The update that each momentum gives at a learning rate of 1."""
    by_shape = defaultdict(list)
    found: dict[int, Tensor] = {}
    for i, momentum in enumerate(momenta):
        by_shape[momentum.shape].append(i)
    for members in by_shape.values():
        # In the order of memory, which is channels-last: the order of columns makes no difference.
        stack = torch.stack([momenta[i].movedim(1, -1) for i in members])
        updates = orthogonalise(stack.flatten(2))
        updates = updates * (_ADAM_RMS * max(updates.shape[1:]) ** 0.5)
        found.update(zip(members, updates.reshape(stack.shape).movedim(-1, 2), strict=True))
    return [found[i] for i in range(len(momenta))]


class Muon(torch.optim.Optimizer):
    """`direct` is `directions`, however it is best run."""

    def __init__(
        self, groups: Iterable[dict[str, Any]], direct: Callable[..., list[Tensor]] = directions
    ) -> None:
        super().__init__(groups, {})
        self._direct = direct

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            if weights := [weight for weight in group["params"] if weight.grad is not None]:
                self._update(weights, group["lr"], group["weight_decay"])

    def _update(self, weights: list[Tensor], rate: float, decay: float) -> None:
        for weight in weights:
            if not self.state[weight]:
                self.state[weight]["momentum"] = torch.zeros_like(weight)
        momenta = [self.state[weight]["momentum"] for weight in weights]
        gradients: list[Any] = [weight.grad for weight in weights]
        torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
        steps = self._direct(*torch._foreach_lerp(gradients, momenta, _MOMENTUM))
        torch._foreach_mul_(weights, 1 - rate * decay)
        torch._foreach_sub_(weights, steps, alpha=rate)
