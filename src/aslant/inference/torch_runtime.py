"""Running a torch network: on an accelerator, from a safetensors file, or while it trains."""

import torch

from aslant.imagery.resampling import Pixels
from aslant.inference.blocks import Candidates
from aslant.inference.detector import Detector
from aslant.networks.devices import autocast, place
from aslant.networks.network import Network


def torch_detector(network: Network, device: torch.device, precision: str) -> Detector:
    place(network.eval(), device)

    def run(pixels: Pixels) -> Candidates:
        with torch.no_grad(), autocast(device, precision):
            boxes, scores = network(torch.tensor(pixels, device=device))
        return boxes.cpu().numpy(), scores.cpu().numpy()

    return Detector(network.spec, run)
