"""Which of a folder's files are labels, and in which format."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from aslant.errors import AslantError
from aslant.imagery.sources import is_image
from aslant.labels import coco, cvat, dota, label_studio, labelme, layers, table, ucas, voc, yolo
from aslant.labels.entries import Entry
from aslant.labels.options import Source

# Formats with one file an image. Beside theirs, an image that has no file is background.
PER_IMAGE = ("dota", "yolo", "ucas-aod", "voc", "labelme")
_NOT_LABELS = re.compile(r"(classes|readme.*|license.*|notes|task1_.*|train|val|test)\.txt")
# Copies of the labels as upright boxes, or as they were before a tool converted them
_SECOND_COPIES = re.compile(r"Horizontal Bounding Boxes|.*_(hbb|original)")
_PEEK = 4096


def _head(path: Path) -> str:
    with path.open("rb") as file:
        return file.read(_PEEK).decode("utf-8-sig", "ignore").replace("\0", "").strip()


def is_other_text(path: Path) -> bool:
    """Whether a text file that has no image of its name is something other than labels."""
    return bool(_NOT_LABELS.fullmatch(path.name.lower()))


def format_of(path: Path) -> str | None:
    """A file's format, from its suffix and its first lines; None if it is not labels."""
    suffix = path.suffix.lower()
    if suffix in layers.SUFFIXES:
        return "gis"
    if suffix not in (".txt", ".xml", ".json", ".csv"):
        return None
    head = _head(path)
    if suffix == ".txt":
        line = head.splitlines()[0] if head else ""
        # YOLO first: one of its polygons may have thirteen numbers, as UCAS-AOD's rows do.
        tests = ("yolo", yolo.is_row), ("ucas-aod", ucas.is_row), ("dota", dota.is_row)
        found = next((name for name, test in tests if test(line)), None)
        return "dota" if path.absolute().parent.name.startswith("labelTxt") else found
    if suffix == ".xml":
        root = re.search(r"<([A-Za-z_]+)", head)
        tag = root[1] if root else ""
        return "voc" if tag in voc.ROOTS else "cvat" if tag == cvat.ROOT else None
    if suffix == ".csv":
        return "csv" if re.search(r"\bx4\b", head.lower()) else None
    if head.startswith("["):
        return "label-studio" if re.search(r'"(annotations|data|predictions)"', head) else None
    if re.search(r'"(shapes|imagePath|imageData)"', head):
        return "labelme"
    if "FeatureCollection" in head:
        return "gis"
    return "coco" if re.search(r'"(images|categories|annotations|licenses|info)"', head) else None


def recognise(root: Path, files: Sequence[Path]) -> tuple[str, list[Path]]:
    """The format of a folder's labels, and their files."""
    stems = {path.stem for path in files if is_image(path)}
    groups: dict[tuple[Path, str], list[Path]] = {}
    for path in files:
        if not (
            "ImageSets" in path.parts[-3:]
            or path.name.lower().endswith(".aux.xml")
            or (is_other_text(path) and path.stem not in stems and path != root)
            or (_SECOND_COPIES.fullmatch(path.parent.name) and root not in (path, path.parent))
        ):
            groups.setdefault((path.parent, path.suffix.lower()), []).append(path)
    found: dict[str, list[Path]] = {}
    unrecognised = []
    for (_, suffix), paths in groups.items():
        # One file that is recognised speaks for its like, so that a bad one is an error.
        if format := next(filter(None, map(format_of, paths)), None):
            own = paths if format in PER_IMAGE else [p for p in paths if format_of(p) == format]
            found.setdefault(format, []).extend(own)
        elif suffix == ".txt":
            unrecognised += [path for path in paths if path.stem in stems]
    for format in found.keys() & {"dota", "yolo", "ucas-aod"}:  # and so it does for other folders
        found[format] = sorted(found[format] + unrecognised)
    if len(found) > 1:  # predictions and areas often lie beside the labels
        found.pop("csv", None)
    if len(found) > 1:
        found.pop("gis", None)
    if len(found) > 1:
        examples = "; ".join(f"{format} in {paths[0]}" for format, paths in found.items())
        raise AslantError(f"{root} holds labels in several formats ({examples}). Give one of them.")
    if not found:
        raise AslantError(
            f"Found no labels in {root}. Looked for DOTA, YOLO, UCAS-AOD, VOC-like and CVAT XML, "
            "COCO, Label Studio, LabelMe and GIS layers; see docs/labels.md."
        )
    return found.popitem()


def reader(
    format: str, source: Source, classes: tuple[str, ...] | None
) -> Callable[[Path], list[Entry]]:
    """The function that parses one file. `classes` are the names that YOLO's numbers stand for."""
    readers: dict[str, Callable[[Path], list[Entry]]] = {
        "coco": coco.read,
        "csv": table.read,
        "cvat": cvat.read,
        "dota": dota.read,
        "label-studio": label_studio.read,
        "labelme": labelme.read,
        "ucas-aod": ucas.read,
        "voc": partial(voc.read, level=source.level),
        "yolo": partial(yolo.read, classes=classes),
    }
    return readers[format]
