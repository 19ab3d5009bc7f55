"""The images and label files that a `data.yaml` leads to."""

from collections.abc import Iterator
from pathlib import Path

from aslant.errors import AslantError
from aslant.files import read_text
from aslant.imagery.sources import is_image
from aslant.labels import dota, yolo
from aslant.labels.folders import Images, walk
from aslant.labels.items import Item, Layout, background
from aslant.labels.recognition import is_other_text
from aslant.labels.rows import read_lines

_SUFFIXES = (".yaml", ".yml")

_Pair = tuple[Path | None, Path | None]


def settings_file(path: Path) -> Path | None:
    """The file itself, a folder's `data.yaml`, or its only YAML file that has class names."""
    if not path.is_dir():
        return path if path.suffix.lower() in _SUFFIXES else None
    if (path / "data.yaml").is_file():
        return path / "data.yaml"
    files = (file for suffix in _SUFFIXES for file in path.glob(f"[!.]*{suffix}"))
    named = [file for file in files if "names:" in read_text(file)]
    return named[0] if len(named) == 1 else None


def class_names(folder: Path) -> tuple[str, ...] | None:
    """What the numbers in a folder of label files stand for, from a file in it or just above."""
    for place in (folder, *folder.parents[:3]):
        for name in ("classes.txt", "obj.names"):
            if (place / name).is_file():
                return tuple(line.strip() for _, line in read_lines(place / name))
        if (place / "data.yaml").is_file():
            return yolo.Settings(place / "data.yaml").classes
    return None


def _listed_images(place: Path, root: Path) -> list[Path]:
    if place.is_dir():
        return list(filter(is_image, walk(place)))
    images = []
    for _, line in read_lines(place):
        name = line.strip().replace("\\", "/")
        tries = root / name, root / name.removeprefix("data/")  # which CVAT puts in front
        if (image := next(filter(Path.is_file, tries), None)) is None:
            raise AslantError(f"{place} lists {name}, which does not exist.")
        images.append(image)
    return images


def _pairs(place: Path, root: Path) -> Iterator[_Pair]:
    """Each image with its label file, and then a folder's label files that have no image."""
    folders: dict[Path, list[Path]] = {place: []} if place.is_dir() else {}
    for image in _listed_images(place, root):
        folders.setdefault(image.parent, []).append(image)
    for folder, paths in folders.items():
        images, labels = Images(paths), yolo.label_folder(folder)
        files = (
            [p for p in walk(labels, 0) if p.suffix.lower() == ".txt"] if labels.is_dir() else []
        )
        found = {images.find(file.stem, file) or file: file for file in files}
        yield from ((image, found.pop(image, None)) for image in paths)
        yield from ((None, x) for x in found.values() if place.is_dir() and not is_other_text(x))


def read(file: Path) -> Layout:
    settings, splits = yolo.Settings(file), dict[_Pair, set[str]]()
    for split, places in settings.splits().items():
        pairs = [pair for place in places for pair in _pairs(place, file.parent)]
        if split != "test" and not any(label for _, label in pairs):
            raise AslantError(
                f"{file}: {split} has no label files in {yolo.label_folder(places[0])}."
            )
        for pair in pairs:
            splits.setdefault(pair, set()).add(split)
    # Roboflow's YOLOv5-OBB export has DOTA's rows.
    as_dota = any(label and "labelTxt" in label.parts[-3:] for _, label in splits)
    classes = None if as_dota else settings.classes
    items = [
        Item((dota.read(label) if as_dota else yolo.read(label, classes))[0], image, own)
        if label
        else background(image or file, own)
        for (image, label), own in splits.items()
    ]
    return Layout(file.parent.name, "dota" if as_dota else "yolo", items)
