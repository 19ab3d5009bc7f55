"""From a path to its entries: each with its image, and with the splits that it is in."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from aslant.errors import AslantError
from aslant.imagery.raster import Raster
from aslant.imagery.sources import distinct_names, is_image
from aslant.labels import gis, ucas, yolo
from aslant.labels.entries import Entry
from aslant.labels.folders import Images, listed_splits, split_in, walk
from aslant.labels.layers import Layer, layer_names, read_polygons
from aslant.labels.options import Source
from aslant.labels.recognition import PER_IMAGE, format_of, is_text_label, reader, recognise
from aslant.labels.rows import read_lines

_AREA = re.compile(r"(?<![a-z])(area|areas|aoi)(?![a-z])", re.IGNORECASE)
_LABEL_FOLDER = re.compile(
    r"(labels?|labeltxt|annotations?|annfiles|xmls?|jsons?)([-_](?!studio).*)?", re.I
)
_IMAGE_FOLDER = re.compile(r"image|img|photo|picture|^(train|val|valid|test)\d*$", re.IGNORECASE)
_LIKELIEST = {".txt": "dota", ".xml": "voc", ".json": "coco", ".csv": "csv"}


@dataclass
class Item:
    entry: Entry
    image: Path | None
    splits: set[str] = field(default_factory=set)
    has_labels: bool = True


@dataclass
class Layout:
    name: str
    format: str
    items: list[Item]
    area: Layer | None = None


def _background(image: Path, splits: set[str]) -> Item:
    return Item(Entry(image, image.name), image, splits, has_labels=False)


def _listed_images(place: Path, root: Path) -> list[Path]:
    if place.is_dir():
        return list(filter(is_image, walk(place)))
    images = [root / line.strip().replace("\\", "/") for _, line in read_lines(place)]
    if missing := next((image for image in images if not image.is_file()), None):
        raise AslantError(f"{place} lists {missing}, which does not exist.")
    return images


def _yolo_files(place: Path, root: Path) -> Iterator[tuple[Path | None, Path | None]]:
    """Each image with its label file, and then a folder's label files that have no image."""
    folders: dict[Path, list[Path]] = {place: []} if place.is_dir() else {}
    for image in _listed_images(place, root):
        folders.setdefault(image.parent, []).append(image)
    for folder, paths in folders.items():
        images, labels = Images(paths), yolo.label_folder(folder)
        files = [p for p in walk(labels, 0) if is_text_label(p)] if labels.is_dir() else []
        pairs = {images.find(file.stem, file) or file: file for file in files}
        yield from ((image, pairs.pop(image, None)) for image in paths)
        yield from ((None, file) for file in pairs.values() if place.is_dir())


def _from_yaml(file: Path, source: Source) -> Layout:
    settings, splits = yolo.Settings(file), dict[tuple[Path | None, Path | None], set[str]]()
    for split, places in settings.splits().items():
        for pair in (pair for place in places for pair in _yolo_files(place, file.parent)):
            splits.setdefault(pair, set()).add(split)
    if not (labels := [label for _, label in splits if label]):
        raise AslantError(f"Found no label files for {file}. They go in labels/, beside images/.")
    # Roboflow's YOLOv5-OBB export has DOTA's rows.
    format = "dota" if "labelTxt" in labels[0].parts[-3:] else "yolo"
    read = reader(format, source, settings.classes if format == "yolo" else None)
    items = [
        Item(read(label)[0], image, own) if label else _background(image or file, own)
        for (image, label), own in splits.items()
    ]
    return Layout(file.parent.name, format, items)


def _from_layers(files: list[Path], images: Images, source: Source, home: Path) -> Layout:
    named = [
        (p, n, p.stem if len(names) == 1 else n)
        for p in files
        for names in [layer_names(p)]
        for n in names
    ]
    given = source.area and Path(source.area).resolve()
    areas = [x for x in named if _AREA.search(x[2]) or x[0].resolve() == given]
    labels = [x for x in named if x not in areas] or areas
    splits = [split_in([title]) for _, _, title in labels]
    if len(set(splits)) < len(labels) or not labels:
        titles = ", ".join(title for _, _, title in labels)
        raise AslantError(f"Which layer in {home} has the objects: {titles}? Give its own file.")
    if not images.all:
        raise AslantError(f"Found no image for {files[0]}. Name one, or a folder, with --images.")
    items = []
    for (path, name, _), split in zip(labels, splits, strict=True):
        layer = read_polygons(path, name)
        # With no word from the user, a layer is over the image of its name, or those it names.
        mentioned = {x for x in layer.fields.get("image", ()) if isinstance(x, str)} or {path.stem}
        own = sorted({found for x in mentioned if (found := images.find(x, path))})
        everything = not own or (source.images and len(labels) == 1)
        paths = images.all if everything else own
        if not own and not source.images and len(paths) > 1:
            raise AslantError(
                f"Which image is {path} drawn over? Name it, or a folder, with --images."
            )
        rasters = list(map(Raster, paths, distinct_names(paths)))
        entries = gis.read(layer, rasters, source.class_field)
        own_splits = {split} if split and len(labels) > 1 else set()
        items += [Item(e, p, set(own_splits)) for e, p in zip(entries, paths, strict=True)]
    area = read_polygons(*areas[0][:2]) if areas and labels is not areas else None
    return Layout(
        labels[0][0].stem if len(labels) == 1 else home.resolve().name, "gis", items, area
    )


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


def _yolo_classes(path: Path) -> tuple[str, ...] | None:
    """From a data.yaml or a classes.txt at or just above some label files."""
    for folder in (path, *path.parents[:3]):
        if (folder / "data.yaml").is_file():
            return yolo.Settings(folder / "data.yaml").classes
        if (folder / "classes.txt").is_file():
            return tuple(line.strip() for _, line in read_lines(folder / "classes.txt"))
    return None


def _apply_lists(items: list[Item], files: list[Path]) -> list[Item]:
    """Take the splits from `ImageSets`, where there is one."""
    if not (lists := listed_splits(files)):
        return items
    by_stem: dict[str, Item] = {}
    for item in sorted(items, key=lambda x: len(x.entry.file.parent.name)):
        item.splits = set()
        by_stem.setdefault(item.entry.file.stem, item)  # SSDD repeats its files, split by split
    for split, (file, stems) in lists.items():
        for stem in stems:
            if stem not in by_stem:
                raise AslantError(f"{file} lists {stem!r}, which has no label file or image.")
            by_stem[stem].splits.add(split)
    return sorted(by_stem.values(), key=lambda item: item.entry.file.stem)


def read_layout(path: Path, source: Source) -> Layout:
    if not path.exists():
        raise AslantError(f"{path} does not exist. Give a data set's folder or its label file.")
    path = Path(os.path.abspath(path))  # noqa: PTH100 - resolve() would leave a linked folder
    if (file := path / "data.yaml" if path.is_dir() else path).suffix.lower() in (
        ".yaml",
        ".yml",
    ) and file.is_file():
        return _from_yaml(file, source)
    everything = walk(path) if path.is_dir() else [path]
    if path.is_dir() or format_of(path) or path.suffix.lower() not in _LIKELIEST:
        format, files = recognise(path, everything)
    else:  # its reader can say what is wrong with it
        format, files = _LIKELIEST[path.suffix.lower()], everything
    if format == "gis":
        return _from_layers(files, _find_images(path, source, []), source, path)

    read = reader(format, source, _yolo_classes(files[0].parent) if format == "yolo" else None)
    entries = [entry for file in files for entry in read(file)]
    images, items = _find_images(path, source, entries), []
    for entry in entries:
        inside = entry.file.relative_to(path).parts if path.is_dir() else ()
        split = entry.split or split_in(inside[:-1] if format in PER_IMAGE else inside)
        items.append(Item(entry, _image_of(entry, images), {split} if split else set()))
    if format in PER_IMAGE and path.is_dir():
        folders = {item.image.parent: item.splits for item in items if item.image}
        if format == "ucas-aod":
            folders |= {
                p.parent: set()
                for p in images.all
                if p.parent.name.lower() == ucas.BACKGROUND_FOLDER
            }
        rest = set(images.all) - {item.image for item in items}
        items += [
            _background(p, set(folders[p.parent])) for p in sorted(rest) if p.parent in folders
        ]
    home = path if path.is_dir() else path.parent
    name = (home.parent if _LABEL_FOLDER.fullmatch(home.name) else home).name
    return Layout(name, format, _apply_lists(items, everything))
