"""From a path to its entries: each with its image, and with the splits that it is in."""

import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from aslant.errors import AslantError
from aslant.labels import gis_layout, ucas, yolo_layout
from aslant.labels.entries import Entry
from aslant.labels.folders import Images, listed_splits, nearness, split_in, walk
from aslant.labels.items import Item, Layout, background
from aslant.labels.options import Source
from aslant.labels.recognition import PER_IMAGE, format_of, reader, recognise

_LABEL_FOLDER = re.compile(
    r"(labels?|labeltxt|annotations?|annfiles|xmls?|jsons?)([-_](?!studio).*)?", re.I
)
_IMAGE_FOLDER = re.compile(r"image|img|photo|picture|^(train|val|valid|test)\d*$", re.IGNORECASE)
_LIKELIEST = {".txt": "dota", ".xml": "voc", ".json": "coco", ".csv": "csv"}

_log = logging.getLogger(__name__)


def _around(path: Path, depth: int) -> Iterator[list[Path]]:
    """The files among which some labels' images may be, nearest first."""
    folder = path if path.is_dir() else path.parent
    yield walk(folder, depth)
    for inner in (folder, folder.parent):
        if _LABEL_FOLDER.fullmatch(inner.name):
            beside = [
                x for x in inner.parent.iterdir() if x.is_file() or _IMAGE_FOLDER.search(x.name)
            ]
            yield sorted(p for x in beside for p in (walk(x, 2) if x.is_dir() else [x]))


def _find_images(path: Path, source: Source, entries: list[Entry]) -> Images:
    if source.images:
        place = Path(source.images).absolute()
        if not place.exists():
            raise AslantError(f"{source.images} does not exist. Give an image or a folder of them.")
        return Images(walk(place) if place.is_dir() else [place])
    for images in map(Images, _around(path, 8 if path.is_dir() else 2 if entries else 1)):
        if any(_image_of(entry, images) for entry in entries) or (images.all and not entries):
            return images
    return Images([])


def _image_of(entry: Entry, images: Images) -> Path | None:
    return images.find(entry.image, entry.file) or images.find(entry.other_name, entry.file)


def _same_objects(a: Entry, b: Entry) -> bool:
    return a.names == b.names and all(map(np.array_equal, a.outlines, b.outlines, strict=True))


def _settle_claims(items: list[Item], per_image: bool) -> list[Item]:
    """An image that several entries claim goes to the nearest; the others have lost theirs."""
    claims: dict[object, list[Item]] = {}
    for item in items:
        # Two files of a whole set each, such as train.json and val.json, may share an image.
        key = (
            (item.image, None if per_image else frozenset(item.splits)) if item.image else id(item)
        )
        claims.setdefault(key, []).append(item)
    kept = []
    for rivals in claims.values():
        if (image := rivals[0].image) and len(rivals) > 1:
            ranks = [nearness(image, x.entry.image, x.entry.file) for x in rivals]
            best = rivals[ranks.index(max(ranks))]
            for item, rank in zip(rivals, ranks, strict=True):
                if _same_objects(item.entry, best.entry) and (per_image or item is best):
                    continue  # SSDD, for one, repeats its files split by split
                if rank == max(ranks):
                    raise AslantError(
                        f"{best.entry.file} and {item.entry.file} both label {image}. "
                        "Give the folder or file that is meant."
                    )
                item.image = None
                kept.append(item)
            rivals = [best]
        kept += rivals
    return kept


def _apply_lists(items: list[Item], files: list[Path]) -> list[Item]:
    """Take the splits from `ImageSets`, where there is one."""
    if not (lists := listed_splits(files)):
        return items
    by_stem: dict[str, Item] = {}
    for item in items:
        item.splits, first = set(), by_stem.setdefault(item.entry.file.stem, item)
        if not first.has_labels:
            by_stem[item.entry.file.stem] = item
        elif item.has_labels and not _same_objects(first.entry, item.entry):
            raise AslantError(
                f"{first.entry.file} and {item.entry.file} differ. Give the folder that is meant."
            )
    for split, (file, stems) in lists.items():
        for stem in stems:
            if stem not in by_stem:
                raise AslantError(f"{file} lists {stem!r}, which has no label file or image.")
            by_stem[stem].splits.add(split)
    return [by_stem[stem] for stem in sorted(by_stem)]


def _items(path: Path, format: str, entries: list[Entry], images: Images) -> list[Item]:
    per_image, items = format in PER_IMAGE, []
    for entry in entries:
        inside = entry.file.relative_to(path).parts if path.is_dir() else ()
        split = entry.split or split_in(inside[:-1] if per_image else inside)
        image = _image_of(entry, images)
        if per_image and split and image and split_in(image.parts[-3:-1]) not in (split, None):
            image = None  # another split's image of the same name
        items.append(Item(entry, image, {split} if split else set()))
    items = _settle_claims(items, per_image)
    if per_image and path.is_dir():  # an image among labelled ones that has no file is background
        folders = {item.image.parent: item.splits for item in items if item.image}
        for image in sorted(set(images.all) - {item.image for item in items}):
            negative = format == "ucas-aod" and image.parent.name.lower() == ucas.BACKGROUND_FOLDER
            if negative or image.parent in folders:
                items.append(background(image, folders.get(image.parent, set())))
    return items


def read_layout(path: Path, source: Source) -> Layout:
    if not path.exists():
        raise AslantError(f"{path} does not exist. Give a data set's folder or its label file.")
    path = Path(os.path.abspath(path))  # noqa: PTH100 - resolve() would leave a linked folder
    if file := yolo_layout.settings_file(path):
        return yolo_layout.read(file)
    everything = walk(path) if path.is_dir() else [path]
    if path.is_dir() or format_of(path) or path.suffix.lower() not in _LIKELIEST:
        format, files = recognise(path, everything)
    else:  # its reader can say what is wrong with it
        format, files = _LIKELIEST[path.suffix.lower()], everything
    if format == "gis":
        return gis_layout.read(path, files, _find_images(path, source, []), source)

    classes = yolo_layout.class_names(files[0].parent) if format == "yolo" else None
    if format == "yolo" and classes is None:
        _log.warning("No data.yaml or classes.txt names the classes of %s, so numbers do.", path)
    read = reader(format, source, classes)
    entries = [entry for file in files for entry in read(file)]
    items = _items(path, format, entries, _find_images(path, source, entries))
    home = path if path.is_dir() else path.parent
    name = (home.parent if _LABEL_FOLDER.fullmatch(home.name) else home).name
    return Layout(name, format, _apply_lists(items, everything))
