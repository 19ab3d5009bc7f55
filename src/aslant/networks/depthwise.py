"""Depthwise convolution with a backward pass that is quick on a CPU.

For large or strip-shaped depthwise kernels torch's own backward takes 15-50 times the forward.
Here the input's gradient is another forward convolution, and the weight's is a Numba loop.
"""

from typing import Any

import numba
import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from aslant.geometry.compiling import threaded

_Floats = NDArray[np.float32]
# oneDNN never finishes compiling some wider bf16 kernels, such as 1x17 on 16 channels.
_WIDEST_BF16 = 11
_ROWS = 4  # summed in one pass, so that the accumulator is loaded and stored less often


@threaded
def _correlate(padded: _Floats, grad: _Floats, channels: int, sums: _Floats) -> None:
    """Add `padded[n, y + ky, kx * channels + i] * grad[n, y, i]` to `sums[ky, kx, i]`.

    A row holds all its pixels' channels in one run, which vectorises however few they are.
    """
    images, height, length = grad.shape
    for ky in numba.prange(sums.shape[0]):
        for n in range(images):
            for y in range(0, height, _ROWS):
                g0, g1, g2, g3 = grad[n, y], grad[n, y + 1], grad[n, y + 2], grad[n, y + 3]
                for kx in range(sums.shape[1]):
                    at, row, total = kx * channels, y + ky, sums[ky, kx]
                    x0, x1 = padded[n, row, at:], padded[n, row + 1, at:]
                    x2, x3 = padded[n, row + 2, at:], padded[n, row + 3, at:]
                    for i in range(length):
                        total[i] += x0[i] * g0[i] + x1[i] * g1[i] + x2[i] * g2[i] + x3[i] * g3[i]


def _rows(x: Tensor, pad_y: int, pad_x: int) -> _Floats:
    """`(N, C, H, W)` as zero-padded float32 `(N, rows, W * C)`, H rounded up to `_ROWS`."""
    extra = -x.shape[2] % _ROWS
    x = x.detach().permute(0, 2, 3, 1)
    if pad_x or pad_y or extra:
        x = F.pad(x, (0, 0, pad_x, pad_x, pad_y, pad_y + extra))
    return x.float().contiguous().flatten(2).numpy()


def _weight_gradient(x: Tensor, grad: Tensor, height: int, width: int) -> Tensor:
    channels = x.shape[1]
    sums = torch.zeros(height, width, x.shape[3] * channels)
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
    if torch.get_num_threads() != threads:  # Numba's start-up resets the OpenMP that they share
        torch.set_num_threads(threads)
    _correlate(_rows(x, height // 2, width // 2), _rows(grad, 0, 0), channels, sums.numpy())
    return sums.view(height, width, -1, channels).sum(2).permute(2, 0, 1).unsqueeze(1)


def _convolve(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    padding = weight.shape[2] // 2, weight.shape[3] // 2
    if x.device.type == "cpu" and x.dtype == torch.bfloat16 and weight.shape[3] > _WIDEST_BF16:
        with torch.autocast("cpu", enabled=False):
            return _convolve(x.float(), weight.float(), bias).to(x.dtype)
    return F.conv2d(x, weight, bias, padding=padding, groups=weight.shape[0])


class _Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _convolve(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
        x, weight = ctx.saved_tensors
        for_x, for_weight, for_bias = ctx.needs_input_grad
        grad = grad.contiguous(memory_format=torch.channels_last)
        return (
            _convolve(grad, weight.flip(2, 3).to(grad.dtype), None) if for_x else None,
            _weight_gradient(x, grad, *weight.shape[2:]) if for_weight else None,
            grad.sum((0, 2, 3), dtype=torch.float32) if for_bias else None,
        )


def depthwise(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Convolve each channel with its own odd-sized `(C, 1, H, W)` kernel, keeping the size."""
    if x.device.type == "cpu" and torch.is_grad_enabled() and weight.dtype == torch.float32:
        result: Tensor = _Depthwise.apply(x, weight, bias)
        return result
    return _convolve(x, weight, bias)


class Depthwise(nn.Conv2d):
    """A depthwise layer with a bias that keeps the size."""

    def __init__(self, channels: int, height: int, width: int) -> None:
        padding = height // 2, width // 2
        super().__init__(channels, channels, (height, width), padding=padding, groups=channels)

    def forward(self, input: Tensor) -> Tensor:
        return depthwise(input, self.weight, self.bias)
