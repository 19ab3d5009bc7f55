"""Presets with their widths and depths shrunk, and batches for them."""

import numpy as np
import torch
from vessels import CLASSES, render

from aslant.geometry.boxes import to_corners
from aslant.networks.network import Network
from aslant.presets import PRESETS
from aslant.spec import ModelSpec
from aslant.training.recipe import resolve
from aslant.training.sampling import Crop, collate

SHRUNK = {
    "stem_width": 8,
    "stage_widths": (16, 32, 32, 32),
    "stage_blocks": (1, 1, 1, 1),
    "neck_width": 16,
    "roi_width": 32,
    "tower_depth": 1,
    "proposals": 48,
    "roi_samples": 32,
    "roi_jitter": 8,
    "anchor_samples": 64,
    "pretrained": False,
    "crop": 96,
    "tile": 256,
    "batch": 2,
}


def settings(preset, **changes):
    backbone = PRESETS[preset]["backbone"]
    backbone = "test_resnet" if backbone.startswith("resnet") else backbone
    return SHRUNK | {"backbone": backbone} | changes


def build(preset, **changes):
    """The network and its recipe."""
    architecture, recipe = resolve(PRESETS[preset] | settings(preset, **changes))
    torch.manual_seed(0)
    spec = ModelSpec(name="small", architecture=architecture, classes=CLASSES, tile=recipe.tile)
    return Network(spec), recipe


def enliven(network):
    """Give the layers that start at or near zero an effect, so that a comparison can fail."""
    with torch.no_grad():
        for weight in network.parameters():
            if weight.ndim > 1:
                weight.normal_(std=weight[0].numel() ** -0.5)
            else:
                weight.add_(0.2 * torch.randn_like(weight))
    return network.eval()


def crop(pixels, boxes=(), labels=(), labelled=(True, True), min_size=0):
    return Crop(pixels, np.reshape(boxes, (-1, 5)), np.array(labels), np.array(labelled), min_size)


def rendered(count, size, seed=0):
    """A batch, and each image's objects."""
    rng = np.random.default_rng(seed)
    scenes = [render(size, rng) for _ in range(count)]
    batch = collate([crop(pixels, objects.boxes, objects.labels) for pixels, objects in scenes])
    return batch, [objects for _, objects in scenes]


def share_matched(first, second, pixels, score):
    """The share of one image's candidates that have a twin, in whichever order they come."""
    (a, a_scores), (b, b_scores) = ((to_corners(x), np.asarray(s)) for x, s in (first, second))
    assert a.shape == b.shape
    real = np.flatnonzero(a_scores.max(1) > 0)[:: max(1, len(a) // 200)]
    assert len(real) > 10
    # Compared by the nearest corner, since a box may come with its sides swapped.
    apart = np.abs(a[real, None, :, None] - b[None, :, None]).max(-1).min(-1).max(-1)
    differ = np.abs(a_scores[real, None] - b_scores).max(-1)
    return ((apart < pixels) & (differ < score)).any(1).mean()
