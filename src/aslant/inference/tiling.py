"""Overlapping tiles over an image, and blocks of them that are read and judged together.

All in resampled pixels. Tiles start on multiples of the network's coarsest stride, so that its
cells fall on the same ground whichever tile they are in.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from aslant.imagery.resampling import GRID

_FINE_SIZES_UP_TO = 512
_BLOCK_SIDE = 5400


class Span(NamedTuple):
    """A tile along one axis. Its core is where it has more context than its neighbours."""

    start: int
    end: int
    core_start: float  # infinite at the image's edge
    core_end: float


class Tile(NamedTuple):
    x: Span
    y: Span

    @property
    def bounds(self) -> tuple[int, int, int, int]:
        return self.x.start, self.y.start, self.x.end, self.y.end

    @property
    def core(self) -> tuple[float, float, float, float]:
        return self.x.core_start, self.y.core_start, self.x.core_end, self.y.core_end


class Block(NamedTuple):
    tiles: list[Tile]
    interior: tuple[float, float, float, float]  # the bounds that no other block's tile enters


def input_size(length: int, tile: int) -> int:
    """The size to pad to. There are only a few, since a runtime compiles for each."""
    return min(tile, length + -length % (64 if length <= _FINE_SIZES_UP_TO else 256))


def spans(length: int, tile: int, overlap: int) -> list[Span]:
    """The fewest and then the smallest even tiles that cover a length with this overlap."""
    if length <= tile:
        return [Span(0, length, -math.inf, math.inf)]
    cells, shared = -(-length // GRID), -(-overlap // GRID)
    count = -(-(cells - shared) // (tile // GRID - shared))
    side = input_size(GRID * -(-(cells + (count - 1) * shared) // count), tile)
    starts = [GRID * (i * (cells - side // GRID) // (count - 1)) for i in range(count)]
    seams = [-math.inf, *((a + side + b) / 2 for a, b in itertools.pairwise(starts)), math.inf]
    return [Span(x, min(x + side, length), *seams[i : i + 2]) for i, x in enumerate(starts)]


def _runs(line: list[Span], longest: int) -> Iterator[tuple[list[Span], float, float]]:
    """Even runs of neighbours, each with the interval that the other runs stay out of."""
    count = -(-len(line) // longest)
    for first, last in itertools.pairwise(i * len(line) // count for i in range(count + 1)):
        start = line[first - 1].end if first else -math.inf
        yield line[first:last], start, line[last].start if last < len(line) else math.inf


def plan(width: int, height: int, tile: int, overlap: int, access: str) -> list[Block]:
    """Blocks shaped to how the file is stored, so that each part is decoded about once."""
    columns, rows = spans(width, tile, overlap), spans(height, tile, overlap)
    side = max(1, _BLOCK_SIDE // (tile - overlap))
    return [
        Block([Tile(x, y) for y in ys for x in xs], (left, top, right, bottom))
        for ys, top, bottom in _runs(rows, len(rows) if access == "sequential" else side)
        for xs, left, right in _runs(columns, side if access == "tiles" else len(columns))
    ]
