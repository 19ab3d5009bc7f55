"""Exact overlap of rotated boxes `(N, 5)` and quadrilaterals `(N, 4, 2)`.

A quadrilateral may be concave, and its corners may come in any order.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from aslant.errors import AslantError
from aslant.geometry import kernels
from aslant.geometry.boxes import Floats, Ints, enclose, to_corners

_NEIGHBOURHOOD = 4096  # boxes
_FEW = 128  # which are searched in less time than they are put in order


class Overlaps(NamedTuple):
    """The pairs that overlap, in order of `first`."""

    first: Ints
    second: Ints
    iou: Floats
    cover: Floats  # the share of the first shape that lies in the second


class _Shapes(NamedTuple):
    quads: Floats
    areas: Floats
    bounds: Floats


def _prepare(shapes: ArrayLike, groups: ArrayLike | None = None) -> _Shapes:
    array = np.asarray(shapes, dtype=np.float64)
    if not np.isfinite(array).all():
        raise AslantError("Boxes must be finite, but these hold NaN or infinity.")
    if array.shape[1:] == (4, 2):
        quads = np.array(array, order="C")
    elif array.shape[1:] == (5,) or array.shape == (0,):
        quads = np.ascontiguousarray(to_corners(array))
    else:
        raise AslantError(f"Expected boxes (N, 5) or corners (N, 4, 2), not shape {array.shape}.")
    keys = np.zeros(len(quads), np.int64) if groups is None else np.array(groups, np.int64)
    if keys.shape != (len(quads),):
        raise AslantError(f"Expected {len(quads)} labels, one a box, not shape {keys.shape}.")
    areas = kernels.normalise(quads)
    if array.ndim == 2:
        areas[(array[:, 2] == 0) | (array[:, 3] == 0)] = 0
    return _Shapes(quads, areas, kernels.bounds(quads, keys))


def _index(shapes: _Shapes) -> tuple[_Shapes, Floats, Ints]:
    """The shapes in spatial order, their R-tree, and where each came from."""
    count = len(shapes.areas)
    if count <= _FEW:
        return shapes, kernels.build_tree(shapes.bounds), np.arange(count)
    # A Z-order curve over the ranks of x and y, so that outliers cannot crowd the rest together.
    code = np.zeros(count, np.int64)
    bits = min(16, count.bit_length())
    for axis in range(2):
        rank = np.empty(count, np.int64)
        rank[np.argsort(shapes.bounds[:, axis] + shapes.bounds[:, axis + 3])] = np.arange(count)
        rank >>= count.bit_length() - bits
        for shift, mask in ((8, 0x00FF00FF), (4, 0x0F0F0F0F), (2, 0x33333333), (1, 0x55555555)):
            rank = (rank | rank << shift) & mask
        code |= rank << axis
    order = np.argsort(code + (shapes.bounds[:, 2].astype(np.int64) << 32))
    ordered = _Shapes(*(column.take(order, axis=0) for column in shapes))
    return ordered, kernels.build_tree(ordered.bounds), order


def _overlaps(a: _Shapes, b: _Shapes) -> Overlaps:
    if not len(a.areas) or not len(b.areas):
        return Overlaps(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0), np.zeros(0))
    b, tree, order = _index(b)
    i, j, shared = kernels.intersect_pairs(a.quads, a.areas, a.bounds, b.quads, b.areas, tree)
    smaller, larger = np.minimum(a.areas[i], b.areas[j]), np.maximum(a.areas[i], b.areas[j])
    return Overlaps(i, order[j], shared / (larger + (smaller - shared)), shared / a.areas[i])


def overlaps(
    a: ArrayLike, b: ArrayLike, a_groups: ArrayLike | None = None, b_groups: ArrayLike | None = None
) -> Overlaps:
    """The overlapping pairs of `a` and `b` that are in the same integer group."""
    return _overlaps(_prepare(a, a_groups), _prepare(b, b_groups))


def iou(a: ArrayLike, b: ArrayLike) -> Floats:
    """The `(N, M)` intersection over union of N and M shapes. A shape with no area scores 0."""
    first, second = _prepare(a), _prepare(b)
    pairs = _overlaps(first, second)
    result = np.zeros((len(first.areas), len(second.areas)))
    result[pairs.first, pairs.second] = pairs.iou
    return result


def nms(
    boxes: ArrayLike, scores: ArrayLike, threshold: float, labels: ArrayLike | None = None
) -> Ints:
    """Exact greedy non-maximum suppression: the indices kept, best first.

    A box is dropped when its IoU with a kept, better one is above `threshold`. Of equal scores
    the earlier is better. With integer `labels`, only boxes of one label suppress each other.
    """
    shapes = _prepare(boxes, labels)
    values = np.asarray(scores, dtype=np.float64)
    if values.shape != shapes.areas.shape or np.isnan(values).any():
        raise AslantError(f"Expected {len(shapes.areas)} scores, one a box and none of them NaN.")
    if not 0 <= threshold <= 1:
        raise AslantError(f"The NMS threshold is an IoU from 0 to 1, not {threshold}.")
    ranking = np.argsort(-values, kind="stable")
    if not len(ranking):
        return ranking
    shapes, tree, order = _index(shapes)
    position = np.empty_like(order)
    position[order] = np.arange(len(order))
    by_rank = position[ranking]
    # One neighbourhood at a time, since going by rank alone would miss the cache on every box.
    schedule = np.argsort((by_rank // _NEIGHBOURHOOD).astype(np.uint16), kind="stable")
    kept = kernels.suppress(shapes.quads, shapes.areas, tree, by_rank, schedule, float(threshold))
    return ranking[kept[by_rank]]


def trim(boxes: Floats, width: float, height: float) -> tuple[Floats, Floats]:
    """Shrink boxes, at their own angles, to their part inside a frame at the origin.

    Returns the boxes and the share of each one's area that is inside.
    """
    shapes = _prepare(boxes)
    frame = to_corners([width / 2, height / 2, width, height, 0])
    outlines, areas = kernels.clip_outlines(shapes.quads, np.ascontiguousarray(frame))
    inside = np.divide(areas, shapes.areas, out=np.zeros_like(areas), where=shapes.areas > 0)
    return enclose(outlines, boxes[:, 4]), inside
