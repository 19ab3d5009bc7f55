"""Label Studio's JSON export: shapes in percent of the image, turned about their first corner."""

import json
import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote
from xml.sax.saxutils import quoteattr

import numpy as np
from msgspec import Struct

from aslant.geometry.boxes import Floats, to_corners
from aslant.labels.copies import put, stored
from aslant.labels.detections import Detections
from aslant.labels.entries import Box, Entry
from aslant.labels.rows import Place
from aslant.markup import read_json

_NOT_SHAPES = ("choices", "textarea", "rating", "number", "taxonomy", "datetime", "relation")
_RECTANGLE = "x", "y", "width", "height", "rotation"
_RECTANGULAR = 0.02  # pixels; a shape that is further from its rectangle is written as a polygon


class _Region(Struct):
    type: str
    value: dict[str, Any] = {}
    id: str | int | None = None
    original_width: float | None = None
    original_height: float | None = None
    score: float | None = None


class _Annotation(Struct):
    result: list[_Region] = []
    was_cancelled: bool = False


class _Task(Struct):
    data: dict[str, Any]
    annotations: list[_Annotation] = []
    predictions: list[_Annotation | int] = []


def _outline(region: _Region, place: Place) -> Floats | Box:
    value = region.value
    width, height = place.numbers([region.original_width, region.original_height])
    if region.type.startswith("polygon"):
        return place.points(value.get("points", [])) * (width / 100, height / 100)
    ellipse = region.type.startswith("ellipse")
    if not (ellipse or region.type.startswith("rectangle")):
        raise place.error(f"a {region.type} is not a rectangle, polygon or ellipse. Delete it.")
    keys = "x", "y", *(("radiusX", "radiusY") if ellipse else ("width", "height"))
    x, y, w, h, degrees = place.numbers([*map(value.get, keys), value.get("rotation", 0)])
    x, y, w, h = x * width / 100, y * height / 100, w * width / 100, h * height / 100
    if ellipse:
        return Box.between(x - w, y - h, x + w, y + h, degrees)
    cos, sin = math.cos(angle := math.radians(degrees)), math.sin(angle)
    return Box(x + (w * cos - h * sin) / 2, y + (w * sin + h * cos) / 2, w, h, angle)


def _image(task: _Task, place: Place) -> str:
    texts = [task.data.get("image"), *task.data.values()]
    if not (link := next((x for x in texts if isinstance(x, str)), None)):
        raise place.error("its data names no image.")
    return unquote(link.partition("?d=")[2] or link.partition("?")[0])


def read(path: Path) -> list[Entry]:
    entries = []
    for number, task in enumerate(read_json(path, list[_Task]), 1):
        image = _image(task, Place(path, f"task {number}"))
        # An upload gets a random prefix, which the user's own copy of the image does not have.
        entry = Entry(path, image, other_name=re.sub(r".*/[0-9a-f]{8}-", "", image))
        done = [x for x in task.annotations if not x.was_cancelled]
        if len(done) > 1:
            raise Place(path, f"task {number}").error("it has several annotations. Keep one.")
        done = done or [x for x in task.predictions if isinstance(x, _Annotation)]
        if not done:
            continue  # nobody has looked at it, so it is not background either
        regions = [x for x in done[-1].result if x.type not in _NOT_SHAPES]
        # A plain shape has its class in another result with the same id.
        apart = {x.id: x.value.get("labels") for x in regions if x.type == "labels"}
        for index, region in enumerate((x for x in regions if x.type != "labels"), 1):
            place = Place(path, f"task {number}, region {index}")
            corners = _outline(region, place)
            names = region.value.get(region.type) or apart.get(region.id) or [None]
            if not isinstance(names, list) or len(names) > 1:
                raise place.error("it has several classes. Keep one.")
            entry.add(corners, place.name(names[0]), score=region.score or 1)
            entry.size = region.original_width or 0, region.original_height or 0
        entries.append(entry)
    return entries


def _regions(objects: Detections) -> list[dict[str, Any]]:
    size = np.array([objects.source.width, objects.source.height])
    fitted, regions = to_corners(objects.boxes), []
    apart = np.abs(objects.corners[:, :, None] - fitted[:, None]).max(3).min(2).max(1)
    starts, sides = 100 * fitted[:, 0] / size, 100 * objects.boxes[:, 2:4] / size
    boxes = np.column_stack([starts, sides, np.degrees(objects.boxes[:, 4]) % 360]).tolist()
    scores = objects.scores.tolist()
    for i, name in enumerate(objects.names):
        if apart[i] < _RECTANGULAR:
            kind, value = "rectanglelabels", dict(zip(_RECTANGLE, boxes[i], strict=True))
        else:
            kind, value = "polygonlabels", {"points": (100 * objects.corners[i] / size).tolist()}
        regions.append(
            {
                "id": f"region{i}",
                "type": kind,
                "from_name": kind,
                "to_name": "image",
                "original_width": int(size[0]),
                "original_height": int(size[1]),
                "image_rotation": 0,
                "value": {**value, kind: [name]},
                **({"score": round(scores[i], 6)} if scores[i] != 1 else {}),
            }
        )
    return regions


def write(images: Iterable[Detections], folder: Path, split: str | None) -> None:
    """The tasks, for images served as local files from `folder`, and a labelling interface."""
    tasks, classes = [], dict[str, None]()
    inside = Path("images", split or "")
    for objects in stored(images, folder / inside):
        link = f"/data/local-files/?d={quote((inside / objects.image).as_posix())}"
        kind = "predictions" if (objects.scores != 1).any() else "annotations"
        tasks.append({"data": {"image": link}, kind: [{"result": _regions(objects)}]})
        classes |= dict.fromkeys(objects.classes)
    put(folder / f"{split or 'tasks'}.json", json.dumps(tasks))
    labels = "".join(f"    <Label value={quoteattr(name)}/>\n" for name in classes)
    tools = [
        f'  <{tag} name="{tag.lower()}" toName="image">\n{labels}  </{tag}>\n'
        for tag in ("RectangleLabels", "PolygonLabels")
    ]
    interface = f'<View>\n  <Image name="image" value="$image"/>\n{"".join(tools)}</View>\n'
    put(folder / "interface.xml", interface)
