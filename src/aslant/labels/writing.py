"""Writing objects, labelled or predicted, in any format."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from aslant.errors import AslantError, unknown
from aslant.files import new_folder
from aslant.labels import coco, dota, gis, label_studio, labelme, table, task1, yolo
from aslant.labels.detections import Detections

# Each writes one split, with its images, into a folder.
_DATA_SETS: dict[str, Callable[[Iterable[Detections], Path, str | None], None]] = {
    "coco": coco.write,
    "dota-labels": dota.write,
    "label-studio": label_studio.write,
    "labelme": labelme.write,
    "yolo": yolo.write,
}
_BY_SUFFIX = ("csv", "html", *gis.FORMATS)
FOLDER_FORMATS = tuple(_DATA_SETS)
FORMATS = (*_BY_SUFFIX, "dota", *_DATA_SETS)

_log = logging.getLogger(__name__)


def output_format(path: Path, format: str | None) -> str:
    """The format that was asked for, or else the one that the suffix names."""
    if format is None and path.suffix.lower()[1:] not in _BY_SUFFIX:
        raise AslantError(
            f"Cannot tell a format from the name {path}. End it in .{', .'.join(_BY_SUFFIX)}, "
            f"or name one of dota, {', '.join(_DATA_SETS)}."
        )
    format = path.suffix.lower()[1:] if format is None else format
    if format not in FORMATS:
        raise unknown("format", format, FORMATS)
    return format


def _losses(found: Detections, format: str) -> Iterator[str]:
    if found.difficult.any() and format in ("csv", "dota", "label-studio", "yolo"):
        yield "difficult flags: those objects are written as ordinary ones"
    if (found.scores != 1).any() and format in ("dota-labels", "yolo"):
        yield "scores"
    if format == "dota-labels" and any(dota.one_word(name) != name for name in found.classes):
        yield "spaces in class names: they become hyphens"
    if not len(found) and format in ("csv", "dota", *gis.FORMATS):
        yield "images that have no objects"
    if (
        found.raster
        and found.raster.stated_gsd
        and format not in ("dota-labels", "csv", *gis.FORMATS)
    ):
        yield "ground resolutions"


def write_splits(
    splits: Mapping[str | None, Iterable[Detections]], path: Path, format: str, labels: bool
) -> list[Path]:
    """A format with one file gets one for each split. With `labels`, what is lost is logged.

    Returns the files or the folder written.
    """
    written: list[Path] = []
    lost: dict[str, None] = {}

    def watched(results: Iterable[Detections]) -> Iterator[Detections]:
        for found in results:
            lost.update(dict.fromkeys(_losses(found, format) if labels else ()))
            yield found

    if format in _DATA_SETS:
        with new_folder(path) as draft:
            for split, results in splits.items():
                _DATA_SETS[format](watched(results), draft, split)
        written.append(path)
    else:
        for split, results in splits.items():
            own = path.with_stem(f"{path.stem}-{split}") if split and len(splits) > 1 else path
            if format in gis.FORMATS:
                gis.write(watched(results), own, format, labels)
            else:
                (table.write if format == "csv" else task1.write)(watched(results), own)
            written.append(own)
    for loss in lost:
        _log.warning("The %s format cannot hold %s.", format.removesuffix("-labels"), loss)
    return written
