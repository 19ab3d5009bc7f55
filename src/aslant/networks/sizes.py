"""How large a network is: its parameters, and its multiply-adds on one image."""

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from aslant.networks.mixer import MCI
from aslant.networks.network import Network


@torch.no_grad()
def multiply_adds(network: Network, side: int) -> dict[str, int]:
    """Of convolutions and matrix products, on a square image.

    MCI's branches count one by one, as its paper has them, though they run as one kernel.
    """
    unfolded: dict[nn.Module, int] = {}

    def note(module: MCI, _: object, output: Tensor) -> None:
        unfolded[module] = output.numel() * (
            sum(k * k for k in module.sizes) - max(module.sizes) ** 2
        )

    hooks = [x.register_forward_hook(note) for x in network.modules() if isinstance(x, MCI)]
    with FlopCounterMode(display=False) as counter:
        network.eval()(torch.zeros(1, side, side, len(network.spec.bands), dtype=torch.uint8))
    for hook in hooks:
        hook.remove()
    backbone = sum(counter.get_flop_counts()["Network.backbone"].values()) // 2
    backbone += sum(unfolded.get(module, 0) for module in network.backbone.modules())
    whole = counter.get_total_flops() // 2 + sum(unfolded.values())
    return {"multiply_adds": whole, "backbone_multiply_adds": backbone}
