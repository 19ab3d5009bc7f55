"""Where a network runs, and in which precision."""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from aslant.errors import AslantError


def pick_device(name: str) -> torch.device:
    """The device called `name`; "auto" is the accelerator where there is one."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if name == "auto":
        return accelerator or torch.device("cpu")
    present = ["cpu"]
    if accelerator is not None:
        numbered = [f"{accelerator.type}:{i}" for i in range(torch.accelerator.device_count())]
        present += [accelerator.type, *numbered]
    if name not in present:
        raise AslantError(f"There is no device {name!r} here. Choose from: {', '.join(present)}.")
    return torch.device(name)


def has_bf16(device: torch.device) -> bool:
    """Whether the hardware computes in bf16. Emulated, it is slower than fp32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())


def compute_type(device: torch.device, precision: str) -> torch.dtype:
    """For "auto", bf16 where the hardware has it, fp16 on an older GPU, and otherwise fp32."""
    if precision == "auto":
        precision = "bf16" if has_bf16(device) else "fp16" if device.type == "cuda" else "fp32"
    return {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}[precision]


def autocast(device: torch.device, precision: str) -> torch.autocast:
    kind = compute_type(device, precision)
    lowered = kind != torch.float32
    # Its cache of cast weights is shared by all threads, whose streams would race for it.
    return torch.autocast(device.type, kind if lowered else None, lowered, cache_enabled=False)


@cache
def _kept(values: Any, device: torch.device) -> Tensor:
    return torch.tensor(values, dtype=torch.float32, device=device)


def constant(values: Any, like: Tensor) -> Tensor:
    """A tuple of numbers on a tensor's device. It is copied there once, since each copy waits."""
    if torch.compiler.is_compiling() or like.device.type == "cpu":
        return torch.tensor(values, dtype=torch.float32, device=like.device)
    return _kept(values, like.device)


def place(network: nn.Module, device: torch.device) -> None:
    """Move a network to a device, channels-last."""
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
