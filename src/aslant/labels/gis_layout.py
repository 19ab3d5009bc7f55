"""Which GIS layers hold objects and which the labelled ground, and over which rasters they lie."""

import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from aslant.errors import AslantError, unknown
from aslant.imagery.raster import Raster
from aslant.imagery.sources import distinct_names
from aslant.labels import gis
from aslant.labels.folders import Images, split_in
from aslant.labels.items import Item, Layout
from aslant.labels.layers import SUFFIXES, Layer, layer_names, read_polygons
from aslant.labels.options import Source

_AREA = re.compile(r"(.*[^a-z])?(areas?|aoi)", re.IGNORECASE)


class _Named(NamedTuple):
    path: Path
    layer: str
    title: str  # the file's stem if it has no other layer

    @property
    def split(self) -> str | None:
        return split_in([self.title])


def _layers(files: list[Path]) -> list[_Named]:
    listed = ((path, layer_names(path)) for path in files)
    return [_Named(p, n, p.stem if len(names) == 1 else n) for p, names in listed for n in names]


def _area_for(labels: _Named, areas: list[_Named]) -> Layer | None:
    own = [area for area in areas if area.split in (labels.split, None) or not labels.split]
    if len(own) > 1:
        titles = ", ".join(area.title for area in own)
        raise AslantError(f"Which of {titles} is the labelled ground? Name one with --area.")
    return read_polygons(own[0].path, own[0].layer) if own else None


def _images_under(layer: Layer, images: Images, all_given: bool) -> list[Path]:
    """Unless told, a layer is over the images that it names, or the one of its name."""
    mentioned = {x for x in layer.fields.get("image", ()) if isinstance(x, str)} or {
        layer.path.stem
    }
    own = sorted({found for x in mentioned if (found := images.find(x, layer.path))})
    if not images.all or (not own and not all_given and len(images.all) > 1):
        raise AslantError(f"Which image is {layer.path} over? Name it, or a folder, with --images.")
    return own if own and not all_given else images.all


def read(path: Path, files: list[Path], images: Images, source: Source) -> Layout:
    named = _layers(files)
    given = Path(source.area).resolve() if source.area else None
    areas = [x for x in named if _AREA.fullmatch(x.title) or x.path.resolve() == given]
    labels = [x for x in named if x not in areas]
    if source.layer:
        if not (labels := [x for x in named if source.layer in (x.layer, x.title)]):
            raise unknown("layer", source.layer, (x.title for x in named))
    elif not labels:
        labels, areas = areas, []
    if len({x.split for x in labels}) < len(labels) or not labels:
        titles = ", ".join(x.title for x in labels)
        raise AslantError(f"Which layer in {path} has the objects: {titles}? Name it with --layer.")
    if path.is_file() and not areas:
        beside = [x for x in path.parent.iterdir() if x.suffix.lower() in SUFFIXES and x != path]
        areas = _layers([x for x in beside if _AREA.fullmatch(x.stem)])

    items = []
    for own in labels:
        layer = read_polygons(own.path, own.layer)
        paths = _images_under(layer, images, bool(source.images) and len(labels) == 1)
        entries = gis.read(
            layer, list(map(Raster, paths, distinct_names(paths), strict=True)), source.class_field
        )
        splits = {own.split} if own.split and len(labels) > 1 else set()
        area = None if given else _area_for(own, [x for x in areas if x != own])
        items += [Item(e, p, set(splits), area=area) for e, p in zip(entries, paths, strict=True)]
    sharers = Counter((item.image, item.area and item.area[:2]) for item in items)
    if shared := next((image for (image, _), count in sharers.items() if count > 1), None):
        raise AslantError(
            f"Several splits are drawn over {shared}, so each would see the others' objects as "
            "background. Give each its ground, in layers named like train_area and val_area."
        )
    return Layout(labels[0].path.stem if len(labels) == 1 else path.name, "gis", items)
