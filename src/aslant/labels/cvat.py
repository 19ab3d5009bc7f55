"""CVAT for images 1.1: one XML file, whose boxes turn about their centres, in clockwise degrees."""

import re
from pathlib import Path
from xml.etree.ElementTree import Element

from aslant.geometry.boxes import Floats
from aslant.labels.entries import Box, Entry
from aslant.labels.folders import split_in
from aslant.labels.rows import Place, on_line
from aslant.markup import line_of, read_xml

ROOT = "annotations"

_SIDES = "xtl", "ytl", "xbr", "ybr"


def _outline(shape: Element, place: Place) -> Floats | Box:
    if shape.tag == "polygon":
        return place.points(re.split("[,;]", shape.get("points", "").strip("; ")))
    (degrees,) = place.numbers([shape.get("rotation", 0)])
    if shape.tag == "box":
        left, top, right, bottom = place.numbers([shape.get(key) for key in _SIDES])
        return Box.between(left, top, right, bottom, degrees)
    if shape.tag == "ellipse":
        x, y, across, down = place.numbers([shape.get(key) for key in ("cx", "cy", "rx", "ry")])
        return Box.between(x - across, y - down, x + across, y + down, degrees)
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
        width, height = place.numbers([image.get("width", 0), image.get("height", 0)])
        entry.size = width, height
        for shape in image:
            if shape.tag != "tag":  # which describes the whole image
                place = on_line(path, line_of(shape))
                flag = (shape.findtext("attribute[@name='difficult']") or "").strip().lower()
                entry.add(
                    _outline(shape, place), place.name(shape.get("label")), flag in ("true", "1")
                )
        entries.append(entry)
    return entries
