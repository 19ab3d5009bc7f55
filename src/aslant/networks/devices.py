"""Where a network runs, and in which precision."""

import torch
from torch import nn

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


def autocast(device: torch.device, precision: str) -> torch.autocast:
    """A context for "fp32", "bf16", or "auto": bf16 where the hardware has it."""
    enabled = precision == "bf16" or (precision == "auto" and has_bf16(device))
    return torch.autocast(device.type, torch.bfloat16, enabled)


def place(network: nn.Module, device: torch.device) -> None:
    """Move a network to a device, channels-last."""
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
