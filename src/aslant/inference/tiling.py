"""Overlapping tiles over an image, and objects that their edges cut."""

from typing import NamedTuple

import numpy as np

from aslant.geometry.boxes import Flags, Floats, Ints, enclose, to_corners
from aslant.geometry.overlap import nms, overlaps
from aslant.imagery.raster import Window

_OVERLAP = 0.25  # of a tile, at least
_EDGE = 0.02  # of a tile: a box that comes this near to an edge may be cut by it
_COVERED = 0.5  # of a piece, by the whole object that it is part of
_JOINED = 0.1  # of a piece, by another piece of its object
_PARALLEL = np.cos(np.radians(20))


class Found(NamedTuple):
    """Detections on their way from tiles to an image."""

    boxes: Floats
    scores: Floats
    labels: Ints
    cut: Flags  # by a tile's edge, where the image goes on

    def take(self, rows: Ints | Flags) -> "Found":
        return Found(self.boxes[rows], self.scores[rows], self.labels[rows], self.cut[rows])


def plan(width: int, height: int, side: int) -> list[Window]:
    """The fewest evenly spaced tiles, `side` pixels at most, that cover an image and overlap."""

    def starts(length: int) -> list[int]:
        gaps = max(0, int(np.ceil((length - side) / (side * (1 - _OVERLAP)))))
        return [round(i * (length - side) / max(1, gaps)) for i in range(gaps + 1)]

    size = min(side, width), min(side, height)
    return [Window(left, top, *size) for top in starts(height) for left in starts(width)]


def cut_by(window: Window, width: int, height: int, boxes: Floats) -> Flags:
    """Which boxes, in image pixels, reach an edge of the window that is not the image's."""
    corners = to_corners(boxes)
    start = np.array(window[:2])
    end = start + window[2:]
    margin = _EDGE * max(window[2:])
    before = (corners.min(1) < start + margin) & (start > 0)
    after = (corners.max(1) > end - margin) & (end < (width, height))
    return np.asarray((before | after).any(1))


def _join(pieces: Found, tiles: Ints) -> Found:
    """Grow the best piece of each object around the others that continue it in other tiles."""
    pairs = overlaps(pieces.boxes, pieces.boxes, pieces.labels, pieces.labels)
    i, j = pairs.first, pairs.second
    boxes, scores = pieces.boxes.copy(), pieces.scores
    # Along the longer one's axis the two must line up; ships moored side by side do not.
    dx, dy = (boxes[j, :2] - boxes[i, :2]).T
    aside = np.abs(dy * np.cos(boxes[i, 4]) - dx * np.sin(boxes[i, 4]))
    linked = (
        (tiles[i] != tiles[j])
        & (pairs.cover > _JOINED)
        & (aside < boxes[i, 3] / 2)
        & (np.abs(np.cos(boxes[i, 4] - boxes[j, 4])) > _PARALLEL)
        & (np.minimum(scores[i], scores[j]) > np.maximum(scores[i], scores[j]) / 2)
    )
    neighbours: dict[int, set[int]] = {}
    for a, b in zip(i[linked].tolist(), j[linked].tolist(), strict=True):
        neighbours.setdefault(a, set()).add(b)
        neighbours.setdefault(b, set()).add(a)
    kept = np.ones(len(boxes), bool)
    for best in sorted(neighbours, key=lambda k: -scores[k]):
        if not kept[best]:
            continue
        members = [best]
        for member in members:
            members += [k for k in neighbours[member] if k not in members]
        longest = max(members, key=lambda k: boxes[k, 2])
        points = to_corners(boxes[members]).reshape(1, -1, 2)
        boxes[best] = enclose(points, boxes[[longest], 4])[0]
        kept[members[1:]] = False
    return pieces._replace(boxes=boxes).take(kept)


def _covered(pieces: Found, others: Found) -> Flags:
    """Which pieces lie mostly inside a larger or a whole box of their class."""
    pairs = overlaps(pieces.boxes, others.boxes, pieces.labels, others.labels)
    piece, other = pieces.take(pairs.first), others.take(pairs.second)
    fuller = ~other.cut | (other.boxes[:, 2:4].prod(1) > piece.boxes[:, 2:4].prod(1))
    credible = other.scores > piece.scores / 2  # a weak box must not displace a sure piece
    covered = np.zeros(len(pieces.scores), bool)
    covered[pairs.first[fuller & credible & (pairs.cover > _COVERED)]] = True
    return covered


def _concatenate(*parts: Found) -> Found:
    return Found(*map(np.concatenate, zip(*parts, strict=True)))


def merge(per_tile: list[Found], nms_iou: float) -> Found:
    """Each object once, best first: whole if a tile saw it whole, else joined from its pieces."""
    if len(per_tile) == 1:
        return per_tile[0]
    found = _concatenate(*per_tile)
    tiles = np.repeat(np.arange(len(per_tile)), [len(part.scores) for part in per_tile])
    whole, pieces = found.take(~found.cut), found.take(found.cut)
    left = ~_covered(pieces, whole)
    joined = _join(pieces.take(left), tiles[found.cut][left])
    found = _concatenate(whole, joined.take(~_covered(joined, joined)))
    return found.take(nms(found.boxes, found.scores, nms_iou, found.labels))
