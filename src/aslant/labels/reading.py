"""Reading a data set in place, whatever its format."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from aslant.errors import AslantError, few, unknown
from aslant.files import PathLike
from aslant.imagery.raster import Raster
from aslant.imagery.sources import distinct_names
from aslant.labels import table, task1
from aslant.labels.dataset import Dataset, Sample, image_stem
from aslant.labels.detections import Detections
from aslant.labels.entries import classes_of
from aslant.labels.folders import usual_split
from aslant.labels.items import Item
from aslant.labels.layers import read_polygons
from aslant.labels.layouts import read_layout
from aslant.labels.options import Source
from aslant.settings import convert

SPLITS = ("train", "val", "test")

_log = logging.getLogger(__name__)


def _check_size(item: Item, raster: Raster | None) -> None:
    """Labels that were drawn on another size, or on the image lying on its side, would be wrong."""
    width, height = item.entry.size or (0, 0)
    if raster and width and height and item.entry.names:
        try:
            actual = raster.width, raster.height
        except AslantError:
            return  # whatever needs its pixels will say so
        if abs(width - actual[0]) > 1 or abs(height - actual[1]) > 1:
            raise AslantError(
                f"{item.entry.file} was labelled on {width:g}x{height:g} pixels, but {item.image} "
                f"is {actual[0]}x{actual[1]} upright. Give the images that were labelled."
            )


def _image_names(items: list[Item]) -> list[str]:
    """File names, with folders where two in one split would be the same."""
    names = [item.image.name if item.image else Path(item.entry.image).name for item in items]
    splits: dict[str, dict[int, Path]] = {}
    for i, item in enumerate(items):
        for split in (item.splits or {""}) if item.image else ():
            splits.setdefault(split, {})[i] = item.image or Path()
    for paths in splits.values():
        for i, name in zip(paths, distinct_names(list(paths.values())), strict=True):
            names[i] = max(names[i], name, key=len)
    return names


def _with_coverage(sample: Sample, source: Source, classes: tuple[str, ...]) -> Sample:
    objects = sample.objects
    unlabelled = set(classes) - set(source.classes or classes)
    for name, rule in source.only_in.items():
        if rule == "present":
            looked = name in objects.names
        else:
            names = objects.image, image_stem(objects.image)
            looked = any(fnmatchcase(x, pattern) for x in names for pattern in rule)
        unlabelled |= set() if looked else {name}
    unlabelled |= {name for name, others in source.not_with.items() if {*others} & {*objects.names}}
    sample = replace(
        sample, unlabelled=frozenset(unlabelled), min_size=source.min_size, scale=source.scale
    )
    # The few that were labelled all the same are neither asked for nor held against a model.
    outside = ~sample.covers(objects)
    if not outside.any():
        return sample
    return replace(sample, objects=replace(objects, difficult=objects.difficult | outside))


class Collection:
    """A data set with all its splits.

    With `problems`, labels that do not suit their image are noted there and left out, not raised.
    """

    def __init__(self, path: PathLike, source: Source, problems: list[str] | None = None) -> None:
        self.path, layout = path, read_layout(Path(path), source)
        self.format, items = layout.format, layout.items
        self.splits = sorted({split for item in items for split in item.splits})
        self._members = [item.splits for item in items]
        classes = classes_of([item.entry for item in items])
        area = read_polygons(source.area) if source.area else None
        symmetric = {c for c in classes if source.class_map.get(c, c) in source.symmetric}

        samples = []
        for item, name in zip(items, _image_names(items), strict=True):
            raster = Raster(item.image, name, stated_gsd=item.entry.gsd) if item.image else None
            try:
                _check_size(item, raster)
                objects = item.entry.objects(classes, name, raster, symmetric)
            except AslantError as error:
                if problems is None:
                    raise
                problems.append(str(error))
                objects = Detections.from_corners([], [], classes, image=name, raster=raster)
            sample = Sample(objects, item.has_labels)
            own = area or item.area
            samples.append(sample.limited_to(own.in_pixels(sample.raster)) if own else sample)
        if samples and all(x.area is not None and x.area.is_empty for x in samples):
            raise AslantError(f"The labelled area of {path} covers none of its images.")
        if self.splits and (loose := [x.entry.file.name for x in items if not x.splits]):
            _log.warning("%d images of %s are in no split: %s.", len(loose), path, few(loose))

        data = Dataset(layout.name, classes, tuple(samples))
        data = data.relabel(source.class_map) if source.class_map else data
        named = {*source.symmetric, *source.only_in, *source.not_with}.union(
            *source.not_with.values()
        )
        if strangers := named - set(data.classes):
            raise unknown(f"class of {path}:", min(strangers), data.classes)
        if declared := [name for name in source.classes or () if name not in data.classes]:
            classes = (*data.classes, *declared)  # looked for, and there are none
            kept = (replace(x, objects=x.objects.relabel(classes, {})) for x in data)
            data = Dataset(data.name, classes, tuple(kept))
        covered = (_with_coverage(sample, source, data.classes) for sample in data)
        self.everything = replace(data, samples=tuple(covered))
        if not samples:
            raise AslantError(f"{path} has no labelled images.")
        if source.resplit:
            parts = zip(SPLITS, self.everything.split(source.resplit, source.seed), strict=True)
            places = {id(sample): {name} for name, part in parts for sample in part}
            self.splits, self._members = sorted(SPLITS), [places[id(x)] for x in self.everything]

    def own_split(self, name: str) -> Dataset:
        """A split that the data set itself has."""
        pairs = zip(self.everything, self._members, strict=True)
        return replace(self.everything, samples=tuple(x for x, own in pairs if name in own))

    def get(self, split: str | None) -> Dataset:
        if split is None:
            return self.everything.with_distinct_names()
        split = usual_split(split)
        if split in ("train", "val"):
            pool = next((x for x in ("train", "trainval") if x in self.splits), None)
            if "val" not in self.splits and (pool or not self.splits):
                whole = self.own_split(pool) if pool else self.everything
                return whole.hold_out()[split == "val"]
        if split not in self.splits:
            raise unknown(f"split of {self.path}:", split, self.splits or ["train", "val"])
        return self.own_split(split)

    def joined(self, splits: Sequence[str]) -> Dataset:
        """Several splits as one, with each image once."""
        samples = {id(sample): sample for split in splits for sample in self.get(split)}
        return replace(self.everything, samples=tuple(samples.values()))

    @property
    def scored_split(self) -> str | None:
        """The split to score when none is named: "val" where there are several, else all."""
        if len(self.splits) > 1 and "val" not in self.splits:
            _log.warning(
                "%s has no val split, so the part of train that training sets aside is scored. "
                "For another, give --split: %s.",
                *(self.path, ", ".join(self.splits)),
            )
        return "val" if len(self.splits) > 1 else None


def read_dataset(path: PathLike, split: str | None = None, **source: Any) -> Dataset:
    """Read a labelled data set in place; its format is recognised.

    With no `split`, all of it. A set that lacks "val" is given one: a fixed part of its training
    images, which "train" then leaves out. The keywords are those of docs/labels.md.
    """
    return Collection(path, convert(source, Source)).get(split)


def read_predictions(path: PathLike, **source: Any) -> list[Detections]:
    """Read a folder or zip of Task 1 files, or scored objects in any format of `read_dataset`."""
    path = Path(path)
    if task1.holds_results(path):
        return task1.read(path)
    if path.suffix.lower() == ".csv" and path.is_file():  # names are enough: no image is sought
        entries = table.read(path)
        classes = classes_of(entries)
        return [entry.objects(classes, entry.image, None) for entry in entries]
    return [sample.objects for sample in read_dataset(path, **source)]
