"""CVAT for images 1.1: one XML file, whose boxes turn about their centres, in clockwise degrees."""

import re
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from aslant.geometry.boxes import Floats, to_corners
from aslant.labels.entries import Entry
from aslant.labels.folders import split_in
from aslant.labels.rows import Place, on_line
from aslant.markup import line_of, read_xml

ROOT = "annotations"


def _outline(shape: Element, place: Place) -> Floats:
    if shape.tag == "polygon":
        return place.points(re.split("[,;]", shape.get("points", "").strip("; ")))
    angle = np.radians(place.numbers([shape.get("rotation", 0)]))
    if shape.tag == "box":
        start, end = place.points([shape.get(key) for key in ("xtl", "ytl", "xbr", "ybr")], 2)
        return np.asarray(to_corners([*(start + end) / 2, *(end - start), *angle])[0])
    if shape.tag == "ellipse":
        centre, radii = place.points([shape.get(key) for key in ("cx", "cy", "rx", "ry")], 2)
        return np.asarray(to_corners([*centre, *2 * radii, *angle])[0])
    raise place.error(f"a <{shape.tag}> is not a box, polygon or ellipse. Redraw or delete it.")


def read(path: Path) -> list[Entry]:
    root = read_xml(path)
    if (track := root.find("track")) is not None:
        raise on_line(path, line_of(track)).error(
            "this is a video. Export it as 'CVAT for images'."
        )
    labels = [x for x in root.iterfind("meta/*/labels/label") if x.findtext("type") != "tag"]
    classes = tuple((label.findtext("name") or "").strip() for label in labels)
    entries = []
    for image in root.iterfind("image"):
        place = on_line(path, line_of(image))
        entry = Entry(path, image.get("name", ""), classes=classes)
        entry.split = split_in([image.get("subset", "")])
        entry.size = tuple(place.numbers([image.get("width", 0), image.get("height", 0)]))
        for shape in image:
            if shape.tag != "tag":  # which describes the whole image
                place = on_line(path, line_of(shape))
                flag = (shape.findtext("attribute[@name='difficult']") or "").strip().lower()
                entry.add(
                    _outline(shape, place), place.name(shape.get("label")), flag in ("true", "1")
                )
        entries.append(entry)
    return entries
