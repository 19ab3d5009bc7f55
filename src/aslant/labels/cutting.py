"""Cutting labelled scenes into tiles, for tools that cannot train on whole ones."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from aslant.drawing import blank_outside
from aslant.errors import AslantError
from aslant.geometry.boxes import to_corners
from aslant.geometry.overlap import overlaps, trim
from aslant.imagery.decoding import Window
from aslant.imagery.raster import Raster
from aslant.labels.dataset import Sample, image_stem
from aslant.labels.detections import Detections

_WHOLE_ENOUGH = 0.7  # as in DOTA's kit, an object with less of itself in a tile is difficult


def _starts(length: int, side: int, overlap: int) -> list[int]:
    return [*range(0, length - side, side - overlap), max(0, length - side)]


def cut_tiles(sample: Sample, side: int, overlap: int) -> Iterator[Detections]:
    """Tiles named `IMAGE__1__LEFT___TOP`, as DOTA's kit names them, with their objects."""
    if not 0 <= overlap <= side * 0.9 or side < 32:
        raise AslantError(f"Tiles of {side} pixels cannot overlap by {overlap}. Lower --overlap.")
    raster, objects = sample.raster.for_people(), sample.objects
    width, height = min(side, raster.width), min(side, raster.height)
    lefts = np.array(_starts(raster.width, side, overlap))
    for top in _starts(raster.height, side, overlap):
        band = raster.read(Window(0, top, raster.width, height))
        frames = np.array(
            [[left + width / 2, top + height / 2, width, height, 0] for left in lefts]
        )
        pairs = overlaps(frames, objects.corners)
        for column, left in enumerate(lefts):
            pixels = band[:, left : left + width]
            if sample.area is not None:
                pixels = blank_outside(pixels, sample.area, Window(left, top, width, height))
            if pixels.min() == pixels.max() and column not in pairs.first:
                continue
            own = objects[np.sort(pairs.second[pairs.first == column])]
            boxes, inside = trim(own.boxes - (left, top, 0, 0, 0), width, height)
            cut = (inside < 1 - 1e-6)[:, None, None]
            name = f"{image_stem(objects.image)}__1__{left}___{top}.png"
            yield replace(
                own,
                corners=np.where(cut, to_corners(boxes), own.corners - (left, top)),
                difficult=own.difficult | (inside < _WHOLE_ENOUGH),
                image=name,
                raster=Raster(pixels, name, stated_gsd=raster.gsd),
            )
