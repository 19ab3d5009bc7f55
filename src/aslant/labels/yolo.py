"""YOLO: a `data.yaml`, and rows of a class and coordinates in shares of the image's size."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from aslant.errors import AslantError
from aslant.files import read_text
from aslant.labels.copies import put, stored
from aslant.labels.dataset import image_stem
from aslant.labels.detections import Detections
from aslant.labels.entries import Box, Entry
from aslant.labels.folders import usual_split
from aslant.labels.rows import on_line, read_lines

_FARTHEST = 3  # corners may lie outside the image, but pixel numbers would lie further still


def is_row(line: str) -> bool:
    """Whether a file's first line is in this format."""
    label, *values = line.split() or [""]
    shares = (re.fullmatch(r"-?[0-2]?(\.\d*)?|-?\d(\.\d*)?e-\d+", value) for value in values)
    return bool(re.fullmatch(r"\d+(\.0*)?", label)) and len(values) >= 4 and all(shares)


class Settings:
    """A `data.yaml`."""

    def __init__(self, file: Path) -> None:
        self.file = file
        try:
            # Every value stays text, or a class called "no" or "010" would not.
            self._values: Any = yaml.load(read_text(file), yaml.BaseLoader)
        except RecursionError:
            raise AslantError(f"{file} is nested too deeply to be a data.yaml.") from None
        except yaml.YAMLError as error:
            raise AslantError(f"{file} is not valid YAML: {error}") from None
        if not isinstance(self._values, dict):
            raise AslantError(f"{file} must hold 'train', 'val' and 'names' entries.")
        self._values = {usual_split(key): value for key, value in self._values.items()}

    @property
    def classes(self) -> tuple[str, ...]:
        names = self._values.get("names")
        if isinstance(names, dict):
            names = [names.get(str(i)) for i in range(len(names))]
        if not isinstance(names, list) or not all(isinstance(n, str) and n for n in names or [0]):
            raise AslantError(f"{self.file}: 'names' must list the classes, or number them from 0.")
        if len(set(names)) < len(names):
            raise AslantError(f"{self.file}: 'names' has a class twice. Give each its own name.")
        return tuple(names)

    def _places(self, entry: str) -> Iterator[Path]:
        # `path` often names the author's own disk, and Roboflow's entries start with a stray "../".
        folder, entry, root = self.file.parent, entry.replace("\\", "/"), self._values.get("path")
        for text in (entry, entry.replace("valid/", "val/")):
            yield folder / text.removeprefix("../")
            yield folder / (root if isinstance(root, str) else "") / text
            yield folder / "/".join(Path(text).parts[-2:])

    def splits(self) -> dict[str, list[Path]]:
        """Each split's image folders, or its files that list images."""
        result: dict[str, list[Path]] = {}
        for split in ("train", "val", "test"):
            value = self._values.get(split)
            for entry in value if isinstance(value, list) else [value]:
                if entry in (None, "", "null", "~"):
                    continue
                place = isinstance(entry, str) and next(
                    filter(os.path.exists, self._places(entry)), None
                )
                if place:
                    result.setdefault(split, []).append(Path(os.path.normpath(place)))
                elif split != "test":  # Roboflow names a test folder whether or not there is one
                    shown = entry if isinstance(entry, str) else "a list or table"
                    raise AslantError(
                        f"{self.file}: {split} names {shown!r}, which does not exist."
                    )
        if not result:
            raise AslantError(
                f"{self.file} names no images. Add a line like 'train: images/train'."
            )
        return result


def label_folder(images: Path) -> Path:
    """The path with its last `images` part read as `labels` or `labelTxt`, or else itself."""
    parts = list(images.parts)
    if "images" in parts:
        last = len(parts) - 1 - parts[::-1].index("images")
        for name in ("labels", "labelTxt"):
            if Path(*parts[:last], name).is_dir():
                return Path(*parts[:last], name, *parts[last + 1 :])
    return images


def read(path: Path, classes: tuple[str, ...] | None) -> list[Entry]:
    """Rows of a quadrilateral, a longer polygon, or an upright box's centre and size."""
    entry = Entry(path, path.stem, classes=classes or (), relative=True)
    for number, line in read_lines(path):
        place = on_line(path, number)
        label, *values = place.numbers(line.split())
        score = values.pop() if len(values) == 9 else 1  # as Ultralytics saves predictions
        # Five or six numbers are more likely a centre, a size and an angle than a triangle.
        if len(values) % 2 or len(values) in (0, 2, 6):
            raise place.expected("class x1 y1 x2 y2 x3 y3 x4 y4", line)
        if not (label.is_integer() and 0 <= label < (len(classes) if classes else np.inf)):
            raise place.error(f"class {label:g} is not among the {len(classes or ())} in 'names'.")
        if abs(farthest := max(values, key=abs)) > _FARTHEST:
            raise place.error(f"{farthest:g} looks like pixels. Divide by the image's size.")
        points = Box(*values) if len(values) == 4 else np.array(values).reshape(-1, 2)
        entry.add(points, classes[int(label)] if classes else str(int(label)), score=score)
    return [entry]


def write(images: Iterable[Detections], folder: Path, split: str | None) -> None:
    file, split = folder / "data.yaml", split or "train"
    settings = yaml.safe_load(read_text(file)) if file.exists() else {"names": {}}
    ids = {name: key for key, name in settings["names"].items()}
    for objects in stored(images, folder / "images" / split):
        for name in objects.classes:
            ids.setdefault(name, len(ids))
        shares = objects.corners / (objects.source.width, objects.source.height)
        rows = [
            f"{ids[name]} {' '.join(f'{v:.9f}' for v in quad)}\n"
            for name, quad in zip(objects.names, shares.reshape(-1, 8).tolist(), strict=True)
        ]
        put(folder / "labels" / split / f"{image_stem(objects.image)}.txt", "".join(rows))
    settings |= {split: f"images/{split}", "names": {key: name for name, key in ids.items()}}
    put(file, yaml.safe_dump(settings, allow_unicode=True))
