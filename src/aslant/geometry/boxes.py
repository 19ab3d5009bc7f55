"""The box convention, and conversion to and from corners.

A box is `(cx, cy, w, h, angle)` in pixels. (0, 0) is the outer corner of the top-left pixel, and
the angle turns from +x towards +y in radians, which is clockwise on screen::

    (0, 0) ------> x      (50, 30, 40, 10, 0) has the corners
      |   0 ------- 1     0: (30, 25)    1: (70, 25)
      |   |    +--> | w   3: (30, 35)    2: (70, 35)
      v   3 ------- 2
      y                   At angle pi/6 its right end dips: corner 1 is (69.8, 35.7).

The canonical form has `w >= h` and an angle in [-pi/2, pi/2).
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]

_CORNER_SIGNS = np.array([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]])
_PAIRS = np.triu_indices(4, 1)


def canonical(boxes: ArrayLike) -> Floats:
    """The same `(N, 5)` boxes with `w >= h` and the angle in [-pi/2, pi/2)."""
    result = np.array(boxes, dtype=np.float64).reshape(-1, 5)
    tall = result[:, 2] < result[:, 3]
    result[tall, 2:4] = result[tall, 3:1:-1]
    angle = (result[:, 4] + np.pi / 2 * (1 + tall)) % np.pi - np.pi / 2
    # The remainder of a tiny negative number rounds up to pi itself.
    result[:, 4] = np.where(angle >= np.pi / 2, -np.pi / 2, angle)
    return result


def to_corners(boxes: ArrayLike) -> Floats:
    """`(N, 5)` boxes as `(N, 4, 2)` corners, clockwise on screen."""
    cx, cy, w, h, angle = np.asarray(boxes, dtype=np.float64).reshape(-1, 5).T[..., None]
    cos, sin = np.cos(angle), np.sin(angle)
    along, across = w * _CORNER_SIGNS[:, 0], h * _CORNER_SIGNS[:, 1]
    return np.stack([cx + along * cos - across * sin, cy + along * sin + across * cos], axis=-1)


def enclose(points: Floats, angles: Floats) -> Floats:
    """The tightest boxes at `(N,)` or `(K, N)` angles around `(N, P, 2)` points; not canonical."""
    left, top = points[:, 0].T
    x, y = (points - points[:, :1]).T.copy()
    cos, sin = np.cos(angles), np.sin(angles)
    along = x * cos[..., None, :] + y * sin[..., None, :]
    across = y * cos[..., None, :] - x * sin[..., None, :]
    u0, u1, v0, v1 = along.min(-2), along.max(-2), across.min(-2), across.max(-2)
    u, v = (u0 + u1) / 2, (v0 + v1) / 2
    cx, cy = left + u * cos - v * sin, top + u * sin + v * cos
    return np.stack([cx, cy, u1 - u0, v1 - v0, angles], axis=-1)


def from_corners(corners: ArrayLike) -> Floats:
    """The smallest canonical boxes around `(N, 4, 2)` corners given in any order."""
    points = np.asarray(corners, dtype=np.float64).reshape(-1, 4, 2)
    # Sorted, so that rectangles of equal area tie the same way whatever the order given.
    order = np.lexsort((points[..., 1], points[..., 0]))
    points = np.take_along_axis(points, order[..., None], axis=1)
    # The smallest rectangle has a side along a hull edge, and each of those joins two corners.
    dx, dy = (points[:, _PAIRS[1]] - points[:, _PAIRS[0]]).T
    fits = enclose(points, np.arctan2(dy, dx, order="C"))
    # The perimeter term picks the line itself when the corners are collinear.
    cost = fits[..., 2] * fits[..., 3] + 1e-9 * (fits[..., 2] + fits[..., 3])
    return canonical(fits[cost.argmin(0), np.arange(len(points))])


def signed_areas(corners: Floats) -> Floats:
    """Of `(N, 4, 2)` corners in order; positive where they turn from +x towards +y."""
    (ax, ay), (bx, by) = (corners[:, 2:] - corners[:, :2]).transpose(1, 2, 0)
    return np.asarray((ax * by - ay * bx) / 2)


def upright(left: float, top: float, right: float, bottom: float) -> Floats:
    """The `(4, 2)` corners of a rectangle that is not turned."""
    return np.array([[left, top], [right, top], [right, bottom], [left, bottom]], np.float64)


def transform(corners: Floats, matrix: Floats) -> Floats:
    """Points `(..., 2)` under a `(2, 3)` affine matrix."""
    return corners @ matrix[:, :2].T + matrix[:, 2]
