"""A page on which to look over detections: each scene as a pyramid of tiles, with its boxes."""

import itertools
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from aslant.errors import AslantError
from aslant.imagery.decoding import Window
from aslant.imagery.raster import Raster
from aslant.imagery.resampling import Pixels
from aslant.labels.copies import whole_images
from aslant.labels.detections import Detections
from aslant.reports.html import as_base64, css_colour, jpeg_link, write_page

MAX_SCENES = 1000

_TILE = 512
_PIXELS_A_PAGE, _FEWEST_A_SCENE, _MOST_A_SCENE = 200e6, 1.5e6, 40e6
_DETAIL_TILES = 600  # at full size, around the best objects of scenes that had to be shrunk

_Tile = tuple[int, int, int, Pixels]  # level, column, row; level n is shrunk 2**n times


def check_scene_count(count: int) -> None:
    if count > MAX_SCENES:
        raise AslantError(f"A review page holds {MAX_SCENES} images, not {count}. Give fewer.")


def _top_level(raster: Raster) -> int:
    return max(0, math.ceil(math.log2(max(raster.width, raster.height) / _TILE)))


def _pyramid(raster: Raster, first: int) -> Iterator[_Tile]:
    pixels = raster.read(scale=0.5**first)
    for level in range(first, _top_level(raster) + 1):
        height, width, _ = pixels.shape
        for top, left in itertools.product(range(0, height, _TILE), range(0, width, _TILE)):
            yield level, left // _TILE, top // _TILE, pixels[top : top + _TILE, left : left + _TILE]
        even = cv2.copyMakeBorder(pixels, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
        pixels = np.asarray(cv2.resize(even, None, None, 0.5, 0.5, cv2.INTER_AREA), np.uint8)


def _details(raster: Raster, found: Detections, count: int) -> Iterator[_Tile]:
    best = found.corners[np.argsort(-found.scores, kind="stable")[: 20 * count]]
    inside = np.clip(best, 0, (raster.width - 1, raster.height - 1)).reshape(-1, 2)
    cells = sorted(
        list(dict.fromkeys((y, x) for x, y in (inside // _TILE).astype(int).tolist()))[:count]
    )
    # A striped file decodes whole rows anyway, so each row of tiles is read once.
    striped = raster.header.access == "rows"
    for _, group in itertools.groupby(cells, lambda cell: cell[0] if striped else cell):
        rows, columns = zip(*group, strict=True)
        left, top = columns[0] * _TILE, rows[0] * _TILE
        right, bottom = (
            min(raster.width, (columns[-1] + 1) * _TILE),
            min(raster.height, top + _TILE),
        )
        band = raster.read(Window(left, top, right - left, bottom - top))
        yield from ((0, x, rows[0], band[:, x * _TILE - left :][:, :_TILE]) for x in columns)


def _tiles(scenes: list[Detections]) -> Iterator[tuple[str, str]]:
    budget = float(np.clip(_PIXELS_A_PAGE / len(scenes), _FEWEST_A_SCENE, _MOST_A_SCENE))
    for number, found in enumerate(scenes):
        raster = found.source.for_people()
        first = max(0, math.ceil(math.log(raster.width * raster.height / budget, 4)))
        tiles: Iterable[_Tile] = _pyramid(raster, first)
        if first and raster.header.access != "sequential":
            tiles = itertools.chain(tiles, _details(raster, found, _DETAIL_TILES // len(scenes)))
        for level, column, row, pixels in tiles:
            yield f"{number}-{level}-{column}-{row}", jpeg_link(pixels)


def write_review(results: Iterable[Detections], path: Path) -> None:
    scenes = list(whole_images(results))
    if not scenes:
        raise AslantError("There is no image to show.")
    check_scene_count(len(scenes))
    classes = list(dict.fromkeys(name for found in scenes for name in found.classes))

    def describe(found: Detections) -> dict[str, Any]:
        labels = found.relabel(classes, {}).labels
        table = np.column_stack([found.boxes, found.scores, labels, found.on_ground.length_m])
        return {
            "name": found.image or "Image",
            "width": found.source.width,
            "height": found.source.height,
            "top": _top_level(found.source),
            "objects": as_base64(table.astype("<f4").tobytes()),
        }

    data = {
        "tile": _TILE,
        "least": math.floor(100 * min(x.scores.min(initial=1) for x in scenes)) / 100,
        "classes": [{"name": name, "colour": css_colour(i)} for i, name in enumerate(classes)],
        "scenes": list(map(describe, scenes)),
    }
    write_page("review.html", path, data=data, tiles=_tiles(scenes))
