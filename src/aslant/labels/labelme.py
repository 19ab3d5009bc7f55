"""LabelMe and X-AnyLabeling: a JSON file beside each image."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from aslant.geometry.boxes import Floats, upright
from aslant.labels.copies import put, stored
from aslant.labels.dataset import image_stem
from aslant.labels.detections import Detections
from aslant.labels.entries import Entry
from aslant.labels.rows import Place
from aslant.markup import read_json


class _Shape(Struct):
    label: str
    points: list[Any]
    shape_type: str | None = None
    flags: dict[str, Any] | None = None
    difficult: bool | None = None
    score: float | None = None


class _File(Struct, rename="camel"):
    shapes: list[_Shape]
    image_width: float | None = None
    image_height: float | None = None


def _corners(shape: _Shape, place: Place) -> Floats:
    kind = shape.shape_type or "polygon"
    if kind == "rectangle" and len(shape.points) == 2:
        return upright(*place.points(shape.points, 2).ravel())
    if kind == "circle":
        centre, rim, *_ = place.points(shape.points, 2)
        radius = np.hypot(*(rim - centre))
        return upright(*centre - radius, *centre + radius)
    if kind in ("polygon", "rectangle", "rotation", "oriented_rectangle", "quadrilateral"):
        return place.points(shape.points)
    raise place.error(f"a {kind} is not a rectangle, polygon or circle. Redraw or delete it.")


def read(path: Path) -> list[Entry]:
    file = read_json(path, _File)
    entry = Entry(path, path.stem, size=(file.image_width or 0, file.image_height or 0))
    for number, shape in enumerate(file.shapes, 1):
        place = Place(path, f"shape {number}")
        difficult = bool(shape.difficult or (shape.flags or {}).get("difficult"))
        score = 1 if shape.score is None else shape.score
        entry.add(_corners(shape, place), place.name(shape.label), difficult, score)
    return [entry]


def write(images: Iterable[Detections], folder: Path, split: str | None) -> None:
    folder /= split or ""
    for objects in stored(images, folder):
        columns = (
            objects.corners.round(3).tolist(),
            objects.names,
            objects.difficult.tolist(),
            objects.scores.tolist(),
        )
        shapes = [
            {
                "label": name,
                "points": points,
                "group_id": None,
                "shape_type": "polygon",
                "flags": {"difficult": True} if difficult else {},
                **({"score": round(score, 6)} if score != 1 else {}),
            }
            for points, name, difficult, score in zip(*columns, strict=True)
        ]
        content: dict[str, Any] = {
            "version": "5.5.0",
            "flags": {},
            "shapes": shapes,
            "imagePath": objects.image,
            "imageData": None,
            "imageHeight": objects.source.height,
            "imageWidth": objects.source.width,
        }
        put(
            folder / f"{image_stem(objects.image)}.json",
            msgspec.json.format(json.dumps(content), indent=1),
        )
