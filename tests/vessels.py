"""Rendered harbour scenes with exact labels. None of it is real."""

from pathlib import Path

import cv2
import numpy as np

from aslant.drawing import polygon, save_picture
from aslant.files import write_bytes
from aslant.geometry.boxes import Floats, transform
from aslant.geometry.overlap import iou
from aslant.imagery.resampling import Pixels
from aslant.labels.detections import Detections

CLASSES = ("barge", "ship")


def _slab(x0: float, x1: float, half_width: float) -> Floats:
    return np.array([[x0, -half_width], [x1, -half_width], [x1, half_width], [x0, half_width]])


# For each class: its range of lengths and of length over width, and its parts with their colours,
# in a frame where the whole vessel spans -0.5 to 0.5.
_HULL = np.array([[-0.5, -0.5], [0.25, -0.5], [0.5, 0], [0.25, 0.5], [-0.5, 0.5]])
_LENGTHS = (28, 48), (40, 90)
_ASPECTS = (1.1, 2), (3.5, 5.5)
_PARTS = (
    ((_slab(-0.5, 0.5, 0.5), (170, 95, 60)), (_slab(-0.35, 0.35, 0.3), (90, 60, 45))),
    ((_HULL, (175, 180, 185)), (_slab(-0.38, -0.15, 0.32), (245, 245, 240))),
)


def render(size: int, rng: np.random.Generator) -> tuple[Pixels, Detections]:
    """A square of water with vessels that do not touch."""
    swell = cv2.resize(rng.normal(0, 7, (8, 8)), (size, size), interpolation=cv2.INTER_CUBIC)
    water = rng.uniform((20, 55, 75), (45, 85, 115)) + swell[..., None]
    pixels = np.clip(water + rng.normal(0, 3, (size, size, 1)), 0, 255).astype(np.uint8)
    boxes, labels = np.zeros((0, 5)), []
    for _ in range(max(2, size**2 // 8000)):
        label = int(rng.integers(len(CLASSES)))
        length, angle = rng.uniform(*_LENGTHS[label]), rng.uniform(-np.pi, np.pi)
        width, (x, y) = length / rng.uniform(*_ASPECTS[label]), rng.uniform(0, size - length, 2)
        box = np.array([[x + length / 2, y + length / 2, length, width, angle]])
        if iou(box * (1, 1, 1.2, 1.4, 1), boxes).any():
            continue
        boxes = np.vstack([boxes, box])
        labels.append(label)
        cos, sin = np.cos(angle), np.sin(angle)
        matrix = np.column_stack([np.array([[cos, -sin], [sin, cos]]) * box[0, 2:4], box[0, :2]])
        for outline, paint in _PARTS[label]:
            points, shift = polygon(transform(outline, matrix))
            shade = (np.array(paint) * rng.uniform(0.8, 1)).tolist()
            cv2.fillPoly(pixels, [points], shade, cv2.LINE_AA, shift)
    return pixels, Detections.from_boxes(boxes, labels, CLASSES)


def write_scenes(folder: Path, count: int, size: int, seed: int) -> None:
    """Write scenes and their labels in DOTA's layout."""
    rng = np.random.default_rng(seed)
    for i in range(count):
        pixels, objects = render(size, rng)
        save_picture(pixels, folder / "images" / f"scene-{i}.png")
        rows = zip(objects.corners.reshape(-1, 8), objects.names, strict=True)
        text = "".join(f"{' '.join(f'{v:.2f}' for v in quad)} {name} 0\n" for quad, name in rows)
        write_bytes(folder / "labelTxt" / f"scene-{i}.txt", text.encode())
