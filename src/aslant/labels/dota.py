"""DOTA: `labelTxt/NAME.txt` beside `images/`, a row `x1 y1 ... x4 y4 class [difficult]`."""

import re
from pathlib import Path

from aslant.imagery.raster import is_image
from aslant.labels.dataset import Dataset, Sample, pair_files
from aslant.labels.detections import Detections
from aslant.labels.rows import read_rows, text_files

_HEADERS = ("imagesource:", "gsd:")
_NUMBER = re.compile(r"[-+]?\d+([.,]\d*)?")

_Object = tuple[list[float], str, bool]


def _label_folder(folder: Path) -> Path | None:
    if (folder / "labelTxt").is_dir():
        return folder / "labelTxt"
    return folder if folder.name.startswith("labelTxt") else None


def splits(path: Path) -> list[str] | None:
    """The names of the splits, none if it is one set, or None if `path` is not in this format."""
    if not path.is_dir():
        return None
    if _label_folder(path):
        return []
    return sorted(child.name for child in path.iterdir() if _label_folder(child)) or None


def _parse(path: Path) -> list[_Object]:
    objects = []
    for row in read_rows(path):
        if row.fields[0].lower().startswith(_HEADERS):
            continue
        words = row.fields[8:]
        flag = words.pop() if len(words) > 1 and _NUMBER.fullmatch(words[-1]) else "0"
        # A number in place of the class is a row of another format, or one that lost its class.
        if not words or any(map(_NUMBER.fullmatch, words[1:] if len(row.fields) > 9 else words)):
            raise row.expected("x1 y1 x2 y2 x3 y3 x4 y4 class [difficult]")
        *corners, difficult = row.numbers([*row.fields[:8], flag])
        objects.append((corners, " ".join(words), difficult != 0))
    return objects


def read(path: Path, split: str | None) -> Dataset:
    """One split. Classes are in name order."""
    labels = _label_folder(path / split if split else path)
    assert labels is not None
    images = labels.absolute().parent / "images" if labels == path else labels.parent / "images"
    pairs = pair_files(filter(is_image, images.glob("*")), text_files(labels))
    parsed = [_parse(file) if file else [] for _, file in pairs]
    classes = tuple(sorted({name for objects in parsed for _, name, _ in objects}))
    index = {name: i for i, name in enumerate(classes)}
    samples = []
    for (image, file), objects in zip(pairs, parsed, strict=True):
        found = Detections.from_corners(
            [corners for corners, _, _ in objects],
            [index[name] for _, name, _ in objects],
            classes,
            difficult=[flag for _, _, flag in objects],
            image=image.name if image else file.stem if file else "",
        )
        samples.append(Sample(image, found))
    root = images.parent.parent if split else images.parent
    return Dataset(root.resolve().name, classes, tuple(samples))
