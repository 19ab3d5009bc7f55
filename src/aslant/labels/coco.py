"""COCO JSON: polygons, and boxes that are upright or turned as CVAT turns them."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct

from aslant.geometry.boxes import Floats, signed_areas
from aslant.labels.copies import put, stored
from aslant.labels.detections import Detections
from aslant.labels.entries import Box, Entry
from aslant.labels.rows import Place
from aslant.markup import read_json


class _Image(Struct):
    id: int | str
    file_name: str
    width: float | None = None
    height: float | None = None


class _Category(Struct):
    id: int | str
    name: str


class _Annotation(Struct):
    image_id: int | str
    category_id: int | str
    bbox: list[Any] | None = None
    segmentation: list[Any] | dict[str, Any] | None = None
    attributes: dict[str, Any] | None = None
    iscrowd: int | bool = 0
    difficult: int | bool = 0
    score: float = 1


class _File(Struct):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation] = []


def _outline(item: _Annotation, place: Place) -> Floats | Box:
    rotation = (item.attributes or {}).get("rotation")
    box = place.numbers(item.bbox or [])
    if len(box) == 5 and not item.segmentation:
        raise place.error(
            "a bbox of five numbers is ambiguous, since tools differ on its origin and on its "
            "angle's unit and sign. Export polygons, or put degrees under attributes.rotation."
        )
    if isinstance(item.segmentation, list) and any(item.segmentation) and not rotation:
        rings = item.segmentation if isinstance(item.segmentation[0], list) else [item.segmentation]
        return np.concatenate([place.points(ring) for ring in rings])
    if len(box) != 4:
        raise place.error("it has neither a polygon nor a bbox of x, y, width and height.")
    if isinstance(item.segmentation, dict) and not item.iscrowd:
        raise place.error("a run-length mask is not read. Export polygons instead.")
    x, y, width, height = box
    return Box.between(x, y, x + width, y + height, *place.numbers([rotation or 0]))


def read(path: Path) -> list[Entry]:
    file = read_json(path, _File)
    names = {str(x.id): Place(path, f"category {x.id}").name(x.name) for x in file.categories}
    classes = tuple(dict.fromkeys(names.values()))
    entries = {
        str(x.id): Entry(path, x.file_name, classes=classes, size=(x.width or 0, x.height or 0))
        for x in file.images
    }
    if len(entries) < len(file.images) or len(names) < len(file.categories):
        raise Place(path, "images or categories").error("two have the same id.")
    for number, item in enumerate(file.annotations, 1):
        place = Place(path, f"annotation {number}")
        if str(item.image_id) not in entries or str(item.category_id) not in names:
            raise place.error(
                f"image {item.image_id} or category {item.category_id} is not listed."
            )
        hard = bool(item.iscrowd or item.difficult)
        name = names[str(item.category_id)]
        entries[str(item.image_id)].add(_outline(item, place), name, hard, item.score)
    return list(entries.values())


def write(images: Iterable[Detections], folder: Path, split: str | None) -> None:
    listed: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    ids: dict[str, int] = {}
    for objects in stored(images, folder / "images" / (split or "")):
        size = {"width": objects.source.width, "height": objects.source.height}
        listed.append({"id": len(listed) + 1, "file_name": objects.image, **size})
        for name in objects.classes:
            ids.setdefault(name, len(ids) + 1)
        quads = objects.corners.round(3)
        bounds, areas = np.hstack([quads.min(1), np.ptp(quads, axis=1)]), abs(signed_areas(quads))
        numbers = (x.round(3).tolist() for x in (quads.reshape(-1, 8), bounds, areas))
        columns = *numbers, objects.names, objects.difficult.tolist(), objects.scores.tolist()
        for quad, bbox, area, name, difficult, score in zip(*columns, strict=True):
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": len(listed),
                    "category_id": ids[name],
                    "segmentation": [quad],
                    "bbox": bbox,
                    "area": area,
                    "iscrowd": 0,
                    **({"difficult": 1} if difficult else {}),
                    **({"score": round(score, 6)} if score != 1 else {}),
                }
            )
    categories = [{"id": key, "name": name} for name, key in ids.items()]
    content = {"info": {}, "images": listed, "categories": categories, "annotations": annotations}
    put(folder / "annotations" / f"instances_{split or 'default'}.json", json.dumps(content))
