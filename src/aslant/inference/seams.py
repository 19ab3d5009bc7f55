"""Each object once and whole, from tiles that saw it twice or in part."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from aslant.geometry.boxes import Flags, Floats, Ints, canonical, enclose, to_corners
from aslant.geometry.overlap import nms, overlaps
from aslant.inference.tiling import Tile

_EDGE = 4, 0.04  # pixels, plus a share of a box's length: nearer to an edge it may be cut
_JITTER = 8, 0.1  # likewise: how far two tiles may differ on a centre
_COVERED = 0.5  # of a piece, by the whole object that it is part of
_INSIDE = 0.7  # likewise, of a box that is not known to be a piece
_SAME = 0.5  # IoU of two passes' boxes for one object
_JOINED = 0.1  # of a piece, by another piece of its object
_PARALLEL = np.cos(np.radians(20))


class Found(NamedTuple):
    """Detections on their way from tiles to an image."""

    boxes: Floats
    scores: Floats
    labels: Ints
    cut: Flags  # by a tile's edge, where the image goes on
    spare: Flags  # whole, but nearer to the middle of another tile, which has the last word

    def take(self, rows: Ints | Flags) -> Found:
        return Found._make(column[rows] for column in self)

    def to_table(self) -> Floats:
        return np.column_stack(self).astype(np.float64)

    @staticmethod
    def from_table(table: Floats) -> Found:
        cut, spare = table[:, 7:].T > 0
        return Found(table[:, :5], table[:, 5], table[:, 6].astype(np.int64), cut, spare)


NOTHING = Found.from_table(np.zeros((0, 9)))


def concatenate(parts: Sequence[Found]) -> Found:
    return Found._make(map(np.concatenate, zip(NOTHING, *parts, strict=True)))


def _extent(boxes: Floats) -> tuple[Floats, Floats]:
    cos, sin, w, h = np.abs(np.cos(boxes[:, 4])), np.abs(np.sin(boxes[:, 4])), *boxes[:, 2:4].T
    reach = np.column_stack([w * cos + h * sin, w * sin + h * cos]) / 2
    return boxes[:, :2] - reach, boxes[:, :2] + reach


def within(boxes: Floats, bounds: Sequence[float]) -> Flags:
    low, high = _extent(boxes)
    return np.asarray(((low > bounds[:2]) & (high < bounds[2:])).all(1))


def place(tile: Tile, boxes: Floats, scores: Floats, labels: Ints) -> Found:
    """A tile's canonical boxes, given in the image's frame, marked as cut or spare."""
    bounds, core = np.reshape(tile.bounds, (2, 2)), np.reshape(tile.core, (2, 2))
    inner = np.isfinite(core)
    low, high = _extent(boxes)
    edge, jitter = (least + share * boxes[:, 2:3] for least, share in (_EDGE, _JITTER))
    cut = (((low < bounds[0] + edge) & inner[0]) | ((high > bounds[1] - edge) & inner[1])).any(1)
    central = ((boxes[:, :2] > core[0] - jitter) & (boxes[:, :2] < core[1] + jitter)).all(1)
    reaches_core = ((high > core[0]) & (low < core[1])).all(1)
    return Found(boxes, scores, labels, cut, ~cut & ~central).take(reaches_core)


def _join(pieces: Found, tiles: Ints) -> Found:
    """Grow the best piece of each object around the others that continue it in other tiles."""
    pairs = overlaps(pieces.boxes, pieces.boxes, pieces.labels, pieces.labels)
    i, j = pairs.first, pairs.second
    boxes, scores = pieces.boxes.copy(), pieces.scores
    # Pieces of one object lie on one line; ships moored side by side do not.
    dx, dy = (boxes[j, :2] - boxes[i, :2]).T
    aside = np.abs(dy * np.cos(boxes[i, 4]) - dx * np.sin(boxes[i, 4]))
    # Those of a broad object, such as a field, may have their long sides either way.
    turn = np.abs(np.cos(boxes[i, 4] - boxes[j, 4]))
    in_line = (aside < boxes[i, 3] / 2) & (turn > _PARALLEL)
    square_on = np.maximum(turn, np.sqrt(1 - turn**2)) > _PARALLEL
    broad = square_on & (
        np.minimum(boxes[i, 2], boxes[j, 2]) < 2.5 * np.maximum(boxes[i, 3], boxes[j, 3])
    )
    linked = (
        (tiles[i] != tiles[j])
        & (pairs.cover > _JOINED)
        & (in_line | (broad & (pairs.cover > 2 * _JOINED)))
        & (np.minimum(scores[i], scores[j]) > np.maximum(scores[i], scores[j]) / 2)
    )
    neighbours: dict[int, set[int]] = {}
    for a, b in zip(i[linked].tolist(), j[linked].tolist(), strict=True):
        neighbours.setdefault(a, set()).add(b)
        neighbours.setdefault(b, set()).add(a)
    kept, seen = np.ones(len(boxes), bool), set()
    for best in sorted(neighbours, key=lambda k: -scores[k]):
        if best in seen:
            continue
        members = [best]
        seen.add(best)
        for member in members:
            members += sorted(neighbours[member] - seen)
            seen |= neighbours[member]
        fits = enclose(to_corners(boxes[members]).reshape(1, -1, 2), boxes[members, 4:])[:, 0]
        boxes[best] = canonical(fits[fits[:, 2:4].prod(1).argmin()])[0]
        kept[members[1:]] = False
    return pieces._replace(boxes=boxes).take(kept)


def covering(pieces: Found, others: Found) -> tuple[Ints, Ints]:
    """The pairs in which a piece lies mostly inside a larger or a whole box of its class."""
    pairs = overlaps(pieces.boxes, others.boxes, pieces.labels, others.labels)
    piece, other = pieces.take(pairs.first), others.take(pairs.second)
    fuller = ~other.cut | (other.boxes[:, 2:4].prod(1) > piece.boxes[:, 2:4].prod(1))
    credible = other.scores > piece.scores / 2  # a weak box must not displace a sure piece
    chosen = fuller & credible & (pairs.cover > _COVERED)
    return pairs.first[chosen], pairs.second[chosen]


def _without(found: Found, rows: Ints) -> Flags:
    return np.asarray(np.bincount(rows, minlength=len(found.scores)) == 0)


def suppress(found: Found, nms_iou: float) -> Found:
    return found.take(nms(found.boxes, found.scores, nms_iou, found.labels))


def merge(parts: Sequence[Found], nms_iou: float) -> Found:
    """Merge tiles, or blocks of them. Spares that were not needed come last, still marked."""
    found = concatenate(parts)
    if len(parts) < 2:
        return found
    origin = np.repeat(np.arange(len(parts)), [len(part.scores) for part in parts])
    whole, pieces = found.take(~found.cut), found.take(found.cut)
    covered, covers = covering(pieces, whole)
    whole.spare[covers] = False
    left = _without(pieces, covered)
    joined = _join(pieces.take(left), origin[found.cut][left])
    joined = joined.take(_without(joined, covering(joined, joined)[0]))
    kept = suppress(concatenate([whole.take(~whole.spare), joined]), nms_iou)
    return concatenate([kept, whole.take(whole.spare)])


def merge_passes(parts: Iterable[Found], large: Found, least: float) -> Iterator[Found]:
    """The parts of a first pass, and then the `large` objects of a coarse one, each object once.

    The first pass sees only a stretch of a large object, and may take that for a whole one. A large
    object that scores under `least` displaces no such stretch.
    """
    kept = np.ones(len(large.scores), bool)
    for part in parts:
        pairs = overlaps(part.boxes, large.boxes, part.labels, large.labels)
        own, other = part.scores[pairs.first], large.scores[pairs.second]
        same = pairs.iou > _SAME
        kept[pairs.second[same & (own > other)]] = False
        inside = (pairs.cover > _INSIDE) & (other > own / 2) & (other >= least)
        yield part.take(_without(part, pairs.first[np.where(same, own <= other, inside)]))
    yield large.take(kept)
