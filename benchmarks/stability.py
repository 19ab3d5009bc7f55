"""How much a trained model's detections depend on the tile grid, and how it uses its experts"""

import numpy as np

import aslant
from aslant.imagery.decoding import Window
from aslant.imagery.raster import BLANK, Raster
from benchmarks.inputs import mosaic
from benchmarks.measuring import header, row

NEEDS = ("data", "model")
SIDE = 5120


def expert_shares(setting):
    """Of the RoIs of hrsc val, the share that each expert runs on."""
    from aslant.inference.torch_runtime import torch_detector
    from aslant.networks.devices import pick_device
    from aslant.networks.weights import load_network

    network, calls = load_network(setting.model / "best.safetensors"), []
    network.head.mixture.register_forward_hook(lambda _, __, output: calls.append(output[1]))
    detector = torch_detector(network, pick_device("cpu"), "auto")
    detector.detect(aslant.read_dataset(setting.data / "hrsc", "val"))
    kinds = enumerate(network.spec.architecture.experts)
    return {kind: np.mean([call[f"expert_{i}"] for call in calls]) for i, kind in kinds}


def run(setting):
    detector, pixels = (
        aslant.load(setting.model),
        Raster(mosaic(setting)).read(Window(0, 0, SIDE, SIDE)),
    )

    def found_after(left, top):
        # The margin is there every time, so that only the grid moves and not the scene's edge.
        margins = [(256 + top, 256), (256 + left, 256), (0, 0)]
        found = detector.predict(np.pad(pixels, margins, constant_values=BLANK), scale=1)
        return found.corners - (left, top)

    before = found_after(0, 0)
    header(
        "Model", "Grid moved by", "Objects", "Unchanged (IoU over 0.9)", "Still found (over 0.5)"
    )
    for shift in ((256, 0), (512, 768)):
        best = aslant.iou(before, after := found_after(*shift)).max(1)
        shares = (f"{(best > x).sum() / max(len(before), len(after)):.1%}" for x in (0.9, 0.5))
        row(f"`{detector.spec.name}`", shift, len(before), *shares)
    if len(detector.spec.architecture.experts) > 1:
        print("\nRoIs:", ", ".join(f"{k} {x:.0%}" for k, x in expert_shares(setting).items()))
