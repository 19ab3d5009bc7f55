"""The pixels of a block's tiles, from one pass down the image."""

import tempfile
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing

import numpy as np

from aslant.geometry.boxes import Ints
from aslant.imagery.decoding import Window
from aslant.imagery.raster import Raster
from aslant.imagery.resampling import GRID, Pixels, source_step
from aslant.inference.tiling import Tile

_BYTES_IN_MEMORY = 2**27  # a longer row of tiles, as of a wide striped file, waits on disk


def _window(raster: Raster, bounds: Ints, scale: float) -> Window:
    """Around the tiles, in the image's own pixels."""
    step = source_step(scale)
    left, top = bounds[:, :2].min(0) * step // GRID
    size = raster.width, raster.height
    right, bottom = np.minimum(-(-bounds[:, 2:].max(0) // GRID) * step, size)
    return Window(int(left), int(top), int(right - left), int(bottom - top))


def _through_memory(strips: Iterator[Pixels], bounds: Ints) -> Iterator[Pixels]:
    """Only the strips under the current row of tiles are held."""
    held: deque[tuple[int, Pixels]] = deque()
    end = 0
    for x0, y0, x1, y1 in bounds.tolist():
        while True:
            while held and held[0][0] + len(held[0][1]) <= y0:
                held.popleft()
            if end >= y1 or (strip := next(strips, None)) is None:
                break
            held.append((end, strip))
            end += len(strip)
        rows = [part[max(0, y0 - start) : y1 - start, x0:x1] for start, part in held]
        yield rows[0] if len(rows) == 1 else np.concatenate(rows)


def _through_disk(strips: Iterator[Pixels], bounds: Ints) -> Iterator[Pixels]:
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
            height, (_, width, bands) = height + len(strip), strip.shape
        for x0, y0, x1, y1 in np.minimum(bounds, [width, height] * 2).tolist():
            pixels = np.empty((y1 - y0, x1 - x0, bands), np.uint8)
            for y, row in enumerate(pixels, y0):
                spool.seek((y * width + x0) * bands)
                spool.readinto(row)
            yield pixels


def read_tiles(raster: Raster, tiles: Sequence[Tile], scale: float) -> Generator[Pixels]:
    """Tiles must come row by row. The image stays open until this is used up or closed."""
    bounds = np.array([tile.bounds for tile in tiles])
    window = _window(raster, bounds, scale)
    bounds -= np.tile(bounds[:, :2].min(0), 2)
    row_bytes = window.width * scale * (bounds[0, 3] - bounds[0, 1]) * len(raster.wanted)
    through = _through_memory if row_bytes <= _BYTES_IN_MEMORY else _through_disk
    with closing(raster.strips(window, scale)) as strips:
        yield from through(strips, bounds)
