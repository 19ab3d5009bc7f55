"""Aslant finds rotated objects in aerial, satellite and radar images."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from aslant.errors import AslantError

if TYPE_CHECKING:
    from aslant.api.data import check, convert, write
    from aslant.api.models import export, info, train
    from aslant.api.predicting import predict
    from aslant.api.scoring import compare, evaluate
    from aslant.api.studying import study
    from aslant.evaluation.precision import Scores
    from aslant.geometry.overlap import iou, nms
    from aslant.inference.detector import Detector
    from aslant.inference.loading import load
    from aslant.labels.dataset import Dataset
    from aslant.labels.detections import Detections
    from aslant.labels.reading import read_dataset, read_predictions

__version__ = "0.1.0"

__all__ = [
    "AslantError",
    "Dataset",
    "Detections",
    "Detector",
    "Scores",
    "check",
    "compare",
    "convert",
    "evaluate",
    "export",
    "info",
    "iou",
    "load",
    "nms",
    "predict",
    "read_dataset",
    "read_predictions",
    "study",
    "train",
    "write",
]

# Each name is imported on first use, so that `aslant --help` loads none of them.
_MODULES = {
    "api.data": ("check", "convert", "write"),
    "api.models": ("export", "info", "train"),
    "api.predicting": ("predict",),
    "api.scoring": ("compare", "evaluate"),
    "api.studying": ("study",),
    "evaluation.precision": ("Scores",),
    "geometry.overlap": ("iou", "nms"),
    "inference.detector": ("Detector",),
    "inference.loading": ("load",),
    "labels.dataset": ("Dataset",),
    "labels.detections": ("Detections",),
    "labels.reading": ("read_dataset", "read_predictions"),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            globals()[name] = getattr(import_module(f"aslant.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'aslant' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
