"""Named models. Each is one row of settings: its architecture and how it is best trained."""

from typing import Any

from aslant.errors import unknown

Settings = dict[str, Any]

# These weights are ten times the usual size, so they need larger steps to move as far.
_R18: Settings = {"backbone": "resnet18.a1_in1k", "backbone_rate": 4.0}
_R50: Settings = {"backbone": "resnet50.tv_in1k"}
_R101: Settings = {"backbone": "resnet101.tv_in1k"}
_MIHE_S: Settings = {"backbone": "mihe"}
_MIHE_T: Settings = {
    "backbone": "mihe",
    "stem_width": 16,
    "stage_widths": (32, 64, 128, 256),
    "stage_blocks": (4, 14, 22, 4),
}

_MIHE: Settings = {"refiner": "mihe"}
_SKYNET: Settings = {"refiner": "eaam", "neck": "pafpn", "experts": ("fc", "conv", "double")}
_RETINA: Settings = {"head": "retina", "midpoint": False}

# The baselines' published schedule. Their published sizes are `Architecture`'s defaults.
_PUBLISHED: Settings = {
    "crop": 1024,
    "tile": 1024,
    "batch": 2,
    "optimizer": "sgd",
    "learning_rate": 0.005,
    "weight_decay": 1e-4,
    "schedule": "steps",
    "warmup": 500,
    "frozen_norm": True,
}
_PUBLISHED_RETINA: Settings = _PUBLISHED | _RETINA | {"learning_rate": 0.0025}

# Sized to train on a CPU, with `Recipe`'s defaults.
_NARROW: Settings = {
    "neck_width": 64,
    "roi_width": 256,
    "anchor_samples": 64,
    "proposals": 200,
    "roi_samples": 48,
    "roi_jitter": 12,
}
_FROM_SCRATCH: Settings = {
    "learning_rate": 2e-3,
}

_SWIFT: Settings = {
    "backbone": "swift",
    "neck": "top-down",
    "head": "swift",
    "tower_depth": 2,
    "crop": 256,
    "batch": 12,
    "balance": 0.5,
    "mosaic": 0.8,
    "learning_rate": 0.01,
    "average": 0.999,
    "tile": 1536,
    "overlap": 1 / 6,  # with under 128 pixels around it, a score depends on the tile
    "nms_iou": 0.5,
    "black_margin": 0.3,
    "int8": True,
}

# By backbone: what changes when a run starts from a trained model
FINE_TUNING: dict[str, Settings] = {
    "swift": {"learning_rate": 0.005, "backbone_rate": 0.15, "zoom": 1.6, "degrade": 0.5}
}

# The trained models in the package
BUNDLED = {
    "aerial": "planes, ships, vehicles and seven more in optical imagery; for research use",
    "sar-ships": "ships in radar imagery",
}
DEFAULT_MODEL = "aerial"
DEFAULT_PRESET = "swift-n"

PRESETS: dict[str, Settings] = {
    "swift-n": _SWIFT
    | {"stage_widths": (32, 48, 96, 128), "stage_blocks": (0, 1, 2, 3), "neck_width": 48},
    "swift-s": _SWIFT
    | {"stage_widths": (48, 80, 160, 256), "stage_blocks": (0, 2, 3, 3), "neck_width": 64},
    "mihe-t": _MIHE_T
    | _NARROW
    | _FROM_SCRATCH
    | {"crop": 192, "tile": 384, "batch": 8, "roi_samples": 32},
    "mihe-s": _MIHE_S | _FROM_SCRATCH | {"crop": 1024, "tile": 1024, "batch": 4},
    "mihe-r18": _R18 | _MIHE | _NARROW,
    "mihe-r50": _R50 | _MIHE | _PUBLISHED,
    "mihe-r101": _R101 | _MIHE | _PUBLISHED,
    "mihe-retinanet-r50": _R50 | _MIHE | _PUBLISHED_RETINA | {"midpoint": True},
    "skynet-r18": _R18 | _SKYNET | _NARROW,
    "skynet-r50": _R50 | _SKYNET | _PUBLISHED,
    "oriented-rcnn-r18": _R18 | _NARROW,
    "oriented-rcnn-r50": _R50 | _PUBLISHED,
    "retinanet-r18": _R18 | _RETINA | _NARROW,
    "retinanet-r50": _R50 | _PUBLISHED_RETINA,
}


def preset(name: str) -> Settings:
    """The settings of a named model."""
    if name not in PRESETS:
        raise unknown("model", name, PRESETS)
    return dict(PRESETS[name])
