"""The unit of work, here or on another machine: read one block, run its tiles, merge them."""

import logging
import math
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from aslant.geometry.boxes import Flags, Floats, canonical
from aslant.imagery.raster import BLANK, Raster
from aslant.imagery.resampling import Pixels
from aslant.inference.seams import NOTHING, Found, concatenate, merge, place, suppress
from aslant.inference.tile_reading import read_tiles
from aslant.inference.tiling import Block, Tile, input_size
from aslant.spec import ModelSpec

# Pixels (B, H, W, bands) to boxes (B, K, 5) and class scores (B, K, C)
Candidates = tuple[NDArray[np.float32], NDArray[np.float32]]
Runtime = Callable[[Pixels], Candidates]

_CROWDED = 0.9  # of the proposals

_log = logging.getLogger(__name__)


class Job(NamedTuple):
    raster: Raster
    scale: float
    block: Block
    floors: tuple[float, ...]  # the lowest score of each class that is kept
    flip: bool
    lengths: tuple[float, float] = 0, math.inf  # of the boxes that are kept, in resampled pixels


def _on_margin(pixels: Pixels, boxes: Floats) -> Flags:
    """Which boxes are centred on black or no-data pixels that reach in from the tile's edge."""
    x, y = np.minimum(boxes[:, :2].astype(int), np.array(pixels.shape[1::-1]) - 1).T
    result = np.zeros(len(boxes), bool)
    for value in (0, BLANK):
        if (pixels[y, x] == value).all(1).any():
            mask = np.logical_and.reduce([band == value for band in np.moveaxis(pixels, -1, 0)])
            _, patches, sizes, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
            rim = np.concatenate([patches[[0, -1]].ravel(), patches[:, [0, -1]].ravel()])
            large = sizes[patches[y, x], cv2.CC_STAT_AREA] > 2 * boxes[:, 2] * boxes[:, 3]
            result |= mask[y, x] & np.isin(patches[y, x], rim) & large
    return result


def _candidates(job: Job, spec: ModelSpec, runtime: Runtime, pixels: Pixels) -> Found:
    """The boxes that score high enough, in the tile's frame."""
    height, width, bands = pixels.shape
    size = [spec.tile if spec.fixed_tile else input_size(n, spec.tile) for n in (height, width)]
    if size != [height, width]:
        padded = np.full((*size, bands), BLANK, np.uint8)
        padded[:height, :width] = pixels
        pixels = padded
    (boxes,), (scores,) = runtime(np.ascontiguousarray(pixels)[None])
    if spec.architecture.head == "rcnn" and (scores.max(1) >= spec.min_score).mean() > _CROWDED:
        _log.warning(
            "%s: a tile used nearly all its %d proposals, so objects may be missing. Train with "
            "more (--set proposals=N) or a smaller tile, or use a Swift model.",
            *(job.raster.name or "The image", len(boxes)),
        )
    rows, labels = np.divmod(
        np.flatnonzero(scores >= np.array(job.floors, scores.dtype)), len(job.floors)
    )
    no = np.zeros(len(rows), bool)
    return Found(canonical(boxes[rows]), scores[rows, labels].astype(np.float64), labels, no, no)


def _run_tile(job: Job, spec: ModelSpec, runtime: Runtime, tile: Tile, pixels: Pixels) -> Found:
    if np.ptp(pixels[::16, ::16]) == 0 and pixels.min() == pixels.max():
        return NOTHING
    size = np.array(pixels.shape[1::-1])
    views = [_candidates(job, spec, runtime, pixels)]
    for axis in (0, 1) if job.flip else ():
        view = _candidates(job, spec, runtime, np.flip(pixels, 1 - axis))
        view.boxes[:, axis], view.boxes[:, 4] = size[axis] - view.boxes[:, axis], -view.boxes[:, 4]
        views.append(view)
    found = concatenate(views)
    measures = found.boxes[:, :3]
    low, high = (0, 0, job.lengths[0]), (*size, job.lengths[1])
    found = found.take(np.all((measures >= low) & (measures <= high), axis=1))
    found = suppress(found, spec.nms_iou)
    boxes, scores, labels, _, _ = found.take(~_on_margin(pixels, found.boxes))
    boxes[:, :2] += tile.bounds[:2]
    return place(tile, boxes, scores, labels)


def run_block(job: Job, spec: ModelSpec, runtime: Runtime) -> Found:
    """The block's objects, in resampled pixels of the whole image."""
    with closing(read_tiles(job.raster, job.block.tiles, job.scale)) as pixels:
        pairs = zip(job.block.tiles, pixels, strict=True)
        tiles = [_run_tile(job, spec, runtime, *pair) for pair in pairs]
    return merge(tiles, spec.nms_iou)
