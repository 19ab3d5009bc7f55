"""The XML dialects with one file an image: VOC, SSDD, DIOR-R, roLabelImg and HRSC2016."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from xml.etree.ElementTree import Element

from aslant.errors import AslantError
from aslant.labels.entries import Box, Entry
from aslant.labels.rows import CORNER_FIELDS, Place, on_line
from aslant.markup import line_of, read_xml

ROOTS = ("annotation", "HRSC_Image")

_NAMED = [
    f"{axis}_{corner}"
    for corner in ("left_top", "right_top", "right_bottom", "left_bottom")
    for axis in "xy"
]
# Best first: the element that holds a shape, and its fields. Five are a box with its angle in
# radians, clockwise on screen; four are an upright rectangle.
_SHAPES = (
    ("rotated_bndbox", CORNER_FIELDS),
    ("robndbox", _NAMED),
    ("robndbox", ["cx", "cy", "w", "h", "angle"]),
    ("polygon", CORNER_FIELDS),
    ("bndbox", CORNER_FIELDS),
    (".", ["mbox_cx", "mbox_cy", "mbox_w", "mbox_h", "mbox_ang"]),
    ("bndbox", ["xmin", "ymin", "xmax", "ymax"]),
)


def _outline(element: Element, place: Place) -> Sequence[float]:
    for tag, fields in _SHAPES:
        holder = element.find(tag)
        if holder is not None and any(holder.find(name) is not None for name in fields):
            values = place.numbers([holder.findtext(name) for name in fields])
            if len(values) == 4:  # CVAT keeps its clockwise degrees among the attributes
                turn = element.findtext("attributes/attribute[name='rotation']/value") or 0
                return Box.between(*values + place.numbers([turn]))
            return values if len(values) == 8 else Box(*values)
        if holder is not None and tag == "robndbox" and fields is not _NAMED:
            break  # a rotated box that is not understood must not pass for its upright one
    raise place.error("the object has no rotated_bndbox, robndbox, mbox or bndbox that is whole.")


@lru_cache(maxsize=4)
def _hrsc_classes(table: Path, level: int) -> dict[str, str]:
    """Each class's name at a level, from the table that comes with the data set."""
    classes = {
        (x.findtext("Class_ID") or "").strip(): x for x in read_xml(table).iter("HRSC_Class")
    }
    names = {}
    for key, own in classes.items():
        too_fine = level == 2 and (own.findtext("Class_Layer") or "").strip() == "2"
        shown = classes.get((own.findtext("HRS_Class_ID") or "").strip(), own) if too_fine else own
        names[key] = (shown.findtext("Class_EngName") or key).strip()
    return names


def _hrsc_name(element: Element, place: Place, level: int) -> str:
    if level == 1:
        return "ship"
    key = place.name(element.findtext("Class_ID"))
    tables = (folder / "sysdata.xml" for folder in place.path.absolute().parents[:3])
    if table := next(filter(Path.is_file, tables), None):
        return _hrsc_classes(table, level).get(key, key)
    if level == 2:
        raise AslantError(f"Level 2 needs HRSC2016's sysdata.xml in {place.path.parent.parent}.")
    return key


def read(path: Path, level: int) -> list[Entry]:
    root = read_xml(path)
    hrsc = root.tag == "HRSC_Image"
    entry = Entry(path, path.stem)  # the file name inside is often stale
    for element in root.iter("HRSC_Object" if hrsc else "object"):
        place = on_line(path, line_of(element))
        name = _hrsc_name(element, place, level) if hrsc else place.name(element.findtext("name"))
        flag = (element.findtext("difficult") or "").strip().lower()
        entry.add(_outline(element, place), name, flag not in ("", "0", "false", "unspecified"))
    return [entry]
