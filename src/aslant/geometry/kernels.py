"""Compiled polygon clipping and the spatial index, behind `overlap.py`.

They share one file because Numba's cache does not notice an edit to a callee in another file.
Quadrilaterals are `(N, 4, 2)` float64, and all but `normalise` expect them normalised.
"""

import numpy as np

from aslant.geometry.boxes import Flags, Floats, Ints
from aslant.geometry.compiling import compiled, helper

FANOUT = 8
_MAX_VERTICES = 32  # each of four cuts adds at most half again, even to a concave outline


@helper
def _turn(quads: Floats, i: int, a: int, b: int, c: int) -> float:
    """Twice the signed area of the triangle of corners a, b, c."""
    x, y = quads[i, a, 0], quads[i, a, 1]
    return float(
        (quads[i, b, 0] - x) * (quads[i, c, 1] - y) - (quads[i, b, 1] - y) * (quads[i, c, 0] - x)
    )


@helper
def _swap(quads: Floats, i: int, a: int, b: int) -> None:
    for axis in range(2):
        quads[i, a, axis], quads[i, b, axis] = quads[i, b, axis], quads[i, a, axis]


@compiled
def normalise(quads: Floats) -> Floats:
    """Reorder corners in place and return the areas.

    Afterwards no outline crosses itself, each runs clockwise on screen, and a concave one starts
    at its reflex corner.
    """
    areas = np.empty(len(quads))
    for i in range(len(quads)):
        if (
            _turn(quads, i, 0, 1, 2) * _turn(quads, i, 0, 2, 3) < 0
            and _turn(quads, i, 1, 2, 3) * _turn(quads, i, 1, 3, 0) < 0
        ):  # neither diagonal lies inside: a bow tie
            if _turn(quads, i, 0, 1, 2) * _turn(quads, i, 0, 1, 3) < 0:
                _swap(quads, i, 1, 2)
            else:
                _swap(quads, i, 2, 3)
        area = (_turn(quads, i, 0, 1, 2) + _turn(quads, i, 0, 2, 3)) / 2
        if area < 0:
            _swap(quads, i, 1, 3)
        areas[i] = abs(area)
        for corner in range(1, 4):
            if _turn(quads, i, corner - 1, corner, (corner + 1) % 4) < 0:
                for _ in range(corner):
                    for k in range(3):
                        _swap(quads, i, k, k + 1)
                break
    return areas


@helper
def _clip(a: Floats, i: int, b: Floats, j: int, skip: int, work: Floats) -> tuple[int, int]:
    """Sutherland-Hodgman: cut a[i] by convex b[j], less its corner `skip` (-1 for none).

    Returns the half of `work` that holds the outline, and its vertex count. Coordinates are
    relative to b[j]'s first corner, so that map-sized ones lose no digits.
    """
    ox, oy = b[j, 0, 0], b[j, 0, 1]
    for k in range(4):
        work[0, k, 0], work[0, k, 1] = a[i, k, 0] - ox, a[i, k, 1] - oy
    side, count = 0, 4
    for start in range(4):
        if start == skip:
            continue
        end = (start + 2 if start + 1 == skip else start + 1) % 4
        x0, y0 = b[j, start, 0] - ox, b[j, start, 1] - oy
        dx, dy = b[j, end, 0] - ox - x0, b[j, end, 1] - oy - y0
        px, py = work[side, count - 1, 0], work[side, count - 1, 1]
        before = dx * (py - y0) - dy * (px - x0)
        kept = 0
        for k in range(count):
            x, y = work[side, k, 0], work[side, k, 1]
            now = dx * (y - y0) - dy * (x - x0)
            if (before < 0) != (now < 0):
                t = before / (before - now)
                work[1 - side, kept, 0] = px + t * (x - px)
                work[1 - side, kept, 1] = py + t * (y - py)
                kept += 1
            if now >= 0:
                work[1 - side, kept, 0], work[1 - side, kept, 1] = x, y
                kept += 1
            px, py, before = x, y, now
        side, count = 1 - side, kept
        if count == 0:
            break
    return side, count


@helper
def _area(work: Floats, side: int, count: int) -> float:
    total = 0.0
    for k in range(1, count - 1):
        total += _turn(work, side, 0, k, k + 1)
    return total / 2


@helper
def _intersection(a: Floats, i: int, b: Floats, j: int, limit: float, work: Floats) -> float:
    """The area that a[i] and b[j] share, given `limit`, the smaller of their own areas."""
    if limit <= 0:
        return 0.0
    concave = _turn(b, j, 3, 0, 1) < 0  # then it is two triangles, either side of diagonal 0-2
    side, count = _clip(a, i, b, j, 3 if concave else -1, work)
    area = _area(work, side, count)
    if concave:
        side, count = _clip(a, i, b, j, 1, work)
        area += _area(work, side, count)
    # Rounding leaves slivers where edges coincide: touching is no overlap, and equal is whole.
    if area < limit * 1e-12:
        return 0.0
    return limit if area > limit * (1 - 1e-12) else area


@compiled
def clip_outlines(quads: Floats, window: Floats) -> tuple[Floats, Floats]:
    """The part of each quadrilateral inside convex `window[0]`: its 8 vertices and its area."""
    work = np.empty((2, _MAX_VERTICES, 2))
    outlines, areas = np.zeros((len(quads), 8, 2)), np.empty(len(quads))
    for i in range(len(quads)):
        side, count = _clip(quads, i, window, 0, -1, work)
        areas[i] = _area(work, side, count)
        if count:
            for k in range(8):
                for axis in range(2):
                    outlines[i, k, axis] = work[side, min(k, count - 1), axis] + window[0, 0, axis]
    return outlines, areas


@compiled
def bounds(quads: Floats, groups: Ints) -> Floats:
    """`(N, 6)` least and greatest (x, y, group). As a third axis, groups never meet."""
    result = np.empty((len(quads), 6))
    for i in range(len(quads)):
        for axis in range(2):
            p, q, r, s = quads[i, 0, axis], quads[i, 1, axis], quads[i, 2, axis], quads[i, 3, axis]
            result[i, axis], result[i, axis + 3] = min(p, q, r, s), max(p, q, r, s)
        result[i, 2] = result[i, 5] = groups[i]
    return result


@compiled
def build_tree(leaves: Floats) -> Floats:
    """A packed R-tree over bounds in spatial order.

    It is laid out as a heap: node n has the children `n * FANOUT + 1` onwards, and the leaves
    come last.
    """
    first_leaf = 0
    while first_leaf * (FANOUT - 1) + 1 < len(leaves):
        first_leaf = first_leaf * FANOUT + 1
    tree = np.empty((first_leaf + len(leaves), 6))
    for node in range(len(tree)):
        for axis in range(3):
            if node < first_leaf:
                tree[node, axis], tree[node, axis + 3] = np.inf, -np.inf
            else:
                tree[node, axis] = leaves[node - first_leaf, axis]
                tree[node, axis + 3] = leaves[node - first_leaf, axis + 3]
    for node in range(len(tree) - 1, 0, -1):
        parent = (node - 1) // FANOUT
        for axis in range(3):
            tree[parent, axis] = min(tree[parent, axis], tree[node, axis])
            tree[parent, axis + 3] = max(tree[parent, axis + 3], tree[node, axis + 3])
    return tree


@helper
def _search(tree: Floats, leaves: int, boxes: Floats, i: int, queue: Ints) -> tuple[int, int]:
    """Find the leaves that meet bounds `boxes[i]`. Their nodes are `queue[start:end]`."""
    x0, y0, group, x1, y1 = boxes[i, 0], boxes[i, 1], boxes[i, 2], boxes[i, 3], boxes[i, 4]
    queue[0] = 0
    start, end = 0, 1
    while start < end and queue[start] < len(tree) - leaves:
        first = queue[start] * FANOUT + 1
        start += 1
        for node in range(first, min(first + FANOUT, len(tree))):
            queue[end] = node
            end += (
                (tree[node, 0] < x1)
                & (tree[node, 3] > x0)
                & (tree[node, 1] < y1)
                & (tree[node, 4] > y0)
                & (tree[node, 2] <= group)
                & (tree[node, 5] >= group)
            )
    if len(tree) == 1 and tree[0, 2] != group:  # a lone leaf is the root, which nothing tested
        return 0, 0
    return start, end


@compiled
def intersect_pairs(
    a: Floats, a_areas: Floats, a_bounds: Floats, b: Floats, b_areas: Floats, tree: Floats
) -> tuple[Ints, Ints, Floats]:
    """Every (i, j, shared area) with a positive area; `tree` indexes `b`."""
    work = np.empty((2, _MAX_VERTICES, 2))
    queue = np.empty(len(tree) + 1, np.int64)
    rows, columns, shared = [], [], []
    for i in range(len(a)):
        start, end = _search(tree, len(b), a_bounds, i, queue)
        for hit in range(start, end):
            j = queue[hit] - (len(tree) - len(b))
            area = _intersection(a, i, b, j, min(a_areas[i], b_areas[j]), work)
            if area > 0:
                rows.append(i)
                columns.append(j)
                shared.append(area)
    return np.array(rows), np.array(columns), np.array(shared)


@helper
def _sort(values: Ints, start: int, end: int) -> None:
    """Shell sort in place. Numba's own sort would add a second to a user's first prediction."""
    gap = end - start
    while gap > 1:
        gap = gap // 3 + 1
        for i in range(start + gap, end):
            value, at = values[i], i
            while at - gap >= start and values[at - gap] > value:
                values[at] = values[at - gap]
                at -= gap
            values[at] = value


@compiled
def suppress(
    quads: Floats, areas: Floats, tree: Floats, by_rank: Ints, schedule: Ints, threshold: float
) -> Flags:
    """Greedy NMS of quadrilaterals whose indices, best first, are `by_rank`. Returns those kept.

    `schedule` lists every rank, in any order: a box waits for the better ones that could suppress
    it. They go on a stack with the best on top, so none is ever on it twice.
    """
    count = len(quads)
    work = np.empty((2, _MAX_VERTICES, 2))
    queue, first_leaf = np.empty(len(tree) + 1, np.int64), len(tree) - count
    ranks, stack = np.empty(count, np.int64), np.empty(count, np.int64)
    for rank in range(count):
        ranks[by_rank[rank]] = rank
    settled, kept = np.zeros(count, np.bool_), np.zeros(count, np.bool_)
    for rank in schedule:
        top, stack[-1] = count - 1, rank  # the stack grows downwards
        while top < count:
            i = by_rank[stack[top]]
            if settled[i]:
                top += 1
                continue
            start, end = _search(tree, count, tree, first_leaf + i, queue)
            own, beaten = top, 0
            for hit in range(start, end):
                j = queue[hit] - first_leaf
                smaller, larger = min(areas[i], areas[j]), max(areas[i], areas[j])
                if j == i or settled[j] or smaller <= threshold * larger:  # no overlap is enough
                    continue
                better, worse = (i, j) if ranks[i] < ranks[j] else (j, i)
                area = _intersection(quads, worse, quads, better, smaller, work)
                if area <= threshold * (larger + (smaller - area)):
                    continue
                if better == i:
                    queue[beaten] = j
                    beaten += 1
                else:
                    top -= 1
                    stack[top] = ranks[j]
            if top < own:
                _sort(stack, top, own)
                continue
            settled[i] = kept[i] = True
            for hit in range(beaten):
                settled[queue[hit]] = True
    return kept
