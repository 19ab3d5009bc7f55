"""What processes that share a batch must agree on, for their mean gradient to be the batch's."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

_processes = ContextVar("processes", default=1)


@contextmanager
def shared_among(processes: int) -> Iterator[None]:
    """Meanwhile a loss is for one of this many equal parts of a batch."""
    token = _processes.set(processes)
    try:
        yield
    finally:
        _processes.reset(token)


def batch_mean(value: Tensor) -> Tensor:
    """The mean, over the batch's parts, of something that needs no gradient."""
    if (processes := _processes.get()) == 1:
        return value
    share = value.detach() / processes
    dist.all_reduce(share)
    return share


def divisor(count: Tensor) -> Tensor:
    """What to divide this part's summed loss by, given its own count of terms."""
    return batch_mean(count).clamp(min=1 / _processes.get())


class _Mean(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, value: Tensor) -> Tensor:
        share = value / dist.get_world_size()
        dist.all_reduce(share)
        return share

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return _Mean.forward(ctx, grad)


class _SharedNorm(nn.BatchNorm2d):
    """torch's SyncBatchNorm for a CPU, which that refuses."""

    def forward(self, input: Tensor) -> Tensor:
        x = input.float()
        variance, mean = (own.double() for own in torch.var_mean(x, (0, 2, 3), correction=0))
        mean, square = _Mean.apply(torch.stack([mean, variance + mean**2]))
        mean, variance = mean.float(), (square - mean**2).float()
        count = x[:, 0].numel() * dist.get_world_size()
        assert self.running_mean is not None
        assert self.running_var is not None
        self.running_mean.lerp_(mean.detach(), self.momentum or 0.1)
        self.running_var.lerp_(variance.detach() * count / (count - 1), self.momentum or 0.1)
        gain = self.weight * (variance + self.eps).rsqrt()
        shift = self.bias - mean * gain
        return torch.addcmul(shift.view(-1, 1, 1), x, gain.view(-1, 1, 1)).to(input.dtype)


def share_statistics(network: nn.Module) -> None:
    """Make each BatchNorm that is learning use the statistics of the whole batch."""
    for parent in list(network.modules()):
        for name, norm in parent.named_children():
            # timm's subclasses, which hold an activation too, keep to their own part.
            if type(norm) is nn.BatchNorm2d and norm.training:
                kind = nn.SyncBatchNorm if norm.weight.is_cuda else _SharedNorm
                shared = kind(norm.num_features, norm.eps, norm.momentum)
                for key, tensor in norm.state_dict(keep_vars=True).items():
                    setattr(shared, key, tensor)
                setattr(parent, name, shared)
