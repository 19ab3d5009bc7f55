"""The unit of work, here or on another machine: read one block, run its tiles, merge them."""

import logging
import math
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from aslant.geometry.boxes import Flags, Floats, canonical
from aslant.imagery.decoding import Window
from aslant.imagery.raster import BLANK, Raster
from aslant.imagery.resampling import GRID, Pixels, source_step
from aslant.inference.seams import NOTHING, Found, concatenate, merge, place, suppress
from aslant.inference.tiling import Block, Tile, input_size
from aslant.spec import ModelSpec

# Pixels (B, H, W, bands) to boxes (B, K, 5) and class scores (B, K, C)
Candidates = tuple[NDArray[np.float32], NDArray[np.float32]]
Runtime = Callable[[Pixels], Candidates]

_BYTES_IN_MEMORY = 2**27  # a larger block, such as a band of a striped file, waits on disk
_CROWDED = 0.9  # of the proposals

_log = logging.getLogger(__name__)


class Job(NamedTuple):
    raster: Raster
    scale: float
    block: Block
    floors: tuple[float, ...]  # the lowest score of each class that is kept
    flip: bool
    lengths: tuple[float, float] = 0, math.inf  # of the boxes that are kept, in resampled pixels

    @property
    def window(self) -> Window:
        """The block in the image's own pixels."""
        corners, step = (
            np.array([tile.bounds for tile in self.block.tiles]),
            source_step(self.scale),
        )
        left, top = corners[:, :2].min(0) * step // GRID
        size = self.raster.width, self.raster.height
        right, bottom = np.minimum(-(-corners[:, 2:].max(0) // GRID) * step, size)
        return Window(int(left), int(top), int(right - left), int(bottom - top))


@contextmanager
def _tile_reader(job: Job) -> Iterator[Callable[[Tile], Pixels]]:
    """Decode the block once, and hand out its tiles."""
    window, bands = job.window, len(job.raster.wanted)
    left, top = np.array([tile.bounds[:2] for tile in job.block.tiles]).min(0).tolist()
    strips = job.raster.strips(window, job.scale)
    if window.width * window.height * job.scale**2 * bands <= _BYTES_IN_MEMORY:
        parts = list(strips)
        starts = np.cumsum([0, *map(len, parts)])[:-1] + top

        def from_memory(tile: Tile) -> Pixels:
            x0, y0, x1, y1 = tile.bounds
            rows = [
                part[max(0, y0 - start) : max(0, y1 - start), x0 - left : x1 - left]
                for part, start in zip(parts, starts, strict=True)
            ]
            return rows[0] if len(rows) == 1 else np.concatenate(rows)

        yield from_memory
        return
    with tempfile.TemporaryFile(buffering=0) as spool:
        height = 0
        for strip in strips:
            try:
                strip.tofile(spool)
            except OSError:
                raise OSError(
                    f"The temporary folder {tempfile.gettempdir()} is full. "
                    "Make room there, or name another in TMPDIR."
                ) from None
            height, width = height + len(strip), strip.shape[1]

        def from_disk(tile: Tile) -> Pixels:
            x0, y0, x1, y1 = np.minimum(
                np.subtract(tile.bounds, [left, top] * 2), [width, height] * 2
            )
            pixels = np.empty((y1 - y0, x1 - x0, bands), np.uint8)
            for y, row in enumerate(pixels, y0):
                spool.seek((y * width + x0) * bands)
                spool.readinto(row)
            return pixels

        yield from_disk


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
    with _tile_reader(job) as read:
        tiles = [_run_tile(job, spec, runtime, tile, read(tile)) for tile in job.block.tiles]
    return merge(tiles, spec.nms_iou)
