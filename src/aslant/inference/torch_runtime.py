"""Running a torch network: on an accelerator, from a safetensors file, or while it trains."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import torch

from aslant.imagery.resampling import Pixels
from aslant.inference.batching import Batcher, Lane
from aslant.inference.blocks import Candidates
from aslant.inference.detector import CORES, Detector
from aslant.networks.devices import autocast, place
from aslant.networks.network import Network

_GPU_THREADS = min(16, max(4, CORES))  # reading and merging take longer than a GPU does
_BATCH_PIXELS = {"swift": 2**24, "retina": 2**22, "rcnn": 2**22}


def lane(network: Network, device: torch.device, precision: str) -> Lane:
    """On CUDA it has its own stream and thread, and copies both ways through pinned memory."""
    stream = torch.cuda.Stream(device) if device.type == "cuda" else None  # type: ignore[no-untyped-call]
    pinned = stream is not None

    def run(tiles: Sequence[Pixels]) -> Candidates:
        pixels = torch.empty(len(tiles), *tiles[0].shape, dtype=torch.uint8, pin_memory=pinned)
        np.stack(tiles, out=pixels.numpy())
        if stream is not None:  # the weights may just have been written
            stream.wait_stream(torch.cuda.default_stream(device))
        on_stream = nullcontext() if stream is None else torch.cuda.stream(stream)
        with torch.no_grad(), autocast(device, precision), on_stream:
            outputs = network(pixels.to(device, non_blocking=pinned))
            boxes, scores = (x.to("cpu", non_blocking=pinned) for x in outputs)
        if stream is not None:
            stream.synchronize()
        return boxes.numpy(), scores.numpy()

    if stream is None:
        return run
    thread = ThreadPoolExecutor(1)  # cuDNN plans each convolution anew in each thread
    return lambda tiles: thread.submit(run, tiles).result()


def torch_detector(network: Network, device: torch.device, precision: str) -> Detector:
    place(network.eval(), device)
    first = lane(network, device, precision)
    if device.type != "cuda":
        return Detector(network.spec, lambda pixels: first(list(pixels)))
    lanes = first, lane(network, device, precision)
    shared = Batcher(lanes, _BATCH_PIXELS[network.spec.architecture.head])
    return Detector(network.spec, lambda pixels: first(list(pixels)), shared, _GPU_THREADS)
