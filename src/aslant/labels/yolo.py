"""YOLO-OBB: a `data.yaml`, and rows `class x1 y1 ... x4 y4` in shares of the image's size."""

from pathlib import Path
from typing import Any

import numpy as np
import yaml

from aslant.errors import AslantError
from aslant.files import read_text
from aslant.imagery.raster import image_size, is_image
from aslant.labels.dataset import Dataset, Sample, pair_files
from aslant.labels.detections import Detections
from aslant.labels.rows import read_rows, text_files

_SPLITS = ("train", "val", "test")
_FARTHEST = 3  # corners may lie outside the image, but pixel numbers would lie further still


def _settings_file(path: Path) -> Path | None:
    if path.is_dir():
        path = path / "data.yaml"
    return path if path.is_file() and path.suffix.lower() in (".yaml", ".yml") else None


def _settings(file: Path) -> dict[str, Any]:
    try:
        # Every value stays text, or a class called "no" or "010" would not.
        settings = yaml.load(read_text(file), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise AslantError(f"{file} is not valid YAML: {error}") from None
    if not isinstance(settings, dict):
        raise AslantError(f"{file} must hold 'train', 'val' and 'names' entries.")
    return settings


def _classes(file: Path, names: Any) -> tuple[str, ...]:
    if isinstance(names, dict):
        names = [names.get(str(i)) for i in range(len(names))]
    if not names or not isinstance(names, list) or not all(isinstance(n, str) for n in names):
        raise AslantError(f"{file}: 'names' must list the classes, or number them from 0.")
    if len(set(names)) < len(names):
        raise AslantError(f"{file}: 'names' has the same class twice. Give each its own name.")
    return tuple(names)


def splits(path: Path) -> list[str] | None:
    """The names of the splits, or None if `path` is not in this format."""
    file = _settings_file(path)
    if file is None:
        return None
    settings = _settings(file)
    if not (named := [name for name in _SPLITS if settings.get(name, "") not in ("", "null", "~")]):
        raise AslantError(f"{file} names no images. Add a line such as 'train: images/train'.")
    return named


def _image_folder(file: Path, root: str, entry: str) -> Path:
    # `path` often names the author's own disk, and Roboflow's entries start with a stray "../".
    entry = entry.replace("\\", "/")
    places = [file.parent / root / entry, file.parent / entry]
    places.append(file.parent / entry.removeprefix("../"))
    for place in places:
        if place.is_dir():
            return place
    raise AslantError(f"{file}: {entry!r} is not a folder of images. Looked for {places[0]}.")


def _label_folder(images: Path) -> Path:
    """The path with its last `images` part read as `labels`, or else the folder itself."""
    parts = list(images.parts)
    if "images" in parts:
        parts[-1 - parts[::-1].index("images")] = "labels"
    return Path(*parts) if Path(*parts).is_dir() else images


def _sample(image: Path | None, file: Path | None, classes: tuple[str, ...]) -> Sample:
    if image is None:
        raise AslantError(f"{file} has no image of the same name. Add it, or remove the file.")
    rows = []
    for row in read_rows(file) if file else ():
        if len(row.fields) != 9:
            raise row.expected("class x1 y1 x2 y2 x3 y3 x4 y4")
        label, *corners = values = row.numbers(row.fields)
        if not (label.is_integer() and 0 <= label < len(classes)):
            raise row.error(f"class {row.fields[0]} is not among the {len(classes)} in 'names'.")
        if (farthest := max(corners, key=abs)) and abs(farthest) > _FARTHEST:
            raise row.error(f"{farthest:g} looks like pixels. Divide by the image's size.")
        rows.append(values)
    table = np.reshape(rows, (-1, 9))
    quads = table[:, 1:].reshape(-1, 4, 2) * (image_size(image) if rows else 1)
    return Sample(image, Detections.from_corners(quads, table[:, 0], classes, image=image.name))


def read(path: Path, split: str | None) -> Dataset:
    file = _settings_file(path)
    assert file is not None
    assert split is not None
    settings = _settings(file)
    classes = _classes(file, settings.get("names"))
    entries = settings[split] if isinstance(settings[split], list) else [settings[split]]
    samples = []
    for entry in entries:
        top = _image_folder(file, str(settings.get("path", "")), str(entry))
        for folder in [top, *sorted(p for p in top.rglob("*/") if not p.name.startswith("."))]:
            labels = [p for p in text_files(_label_folder(folder)) if p.name != "classes.txt"]
            pairs = pair_files(filter(is_image, folder.iterdir()), labels)
            samples += [_sample(image, label, classes) for image, label in pairs]
    return Dataset(file.resolve().parent.name, classes, tuple(samples))
