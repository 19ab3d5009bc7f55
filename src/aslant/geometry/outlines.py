"""Rectangles around outlines of any number of points."""

import cv2
import numpy as np

from aslant.geometry.boxes import Floats, enclose, to_corners

_RADIUS, _TURNS = 48, 720  # of the grid on which an outline's symmetry is measured


def mirror_axis(points: Floats) -> float:
    """The angle of the line about which a filled outline `(P, 2)` is most nearly symmetric."""
    shape = (points - points[0]).astype(np.float32)
    moments = cv2.moments(shape)
    if not moments["m00"]:
        return float(np.radians(cv2.minAreaRect(shape)[2]))
    shape -= np.array([moments["m10"], moments["m01"]]) / moments["m00"]
    shape = _RADIUS * (1 + shape / np.linalg.norm(shape, axis=1).max())
    mask = np.zeros((2 * _RADIUS + 1,) * 2, np.uint8)
    cv2.fillPoly(mask, [np.round(16 * shape).astype(np.int32)], 255, cv2.LINE_AA, 4)
    flags = cv2.INTER_LINEAR | cv2.WARP_FILL_OUTLIERS
    rings = cv2.warpPolar(mask, (_RADIUS, _TURNS), (_RADIUS, _RADIUS), _RADIUS, flags)
    # Mirroring about t sends the angle a to 2t - a, so a ring's match with its mirror image is
    # its convolution with itself, read at 2t. A ring counts by its length.
    match = np.fft.irfft(np.fft.rfft(rings, axis=0) ** 2 @ np.arange(_RADIUS))
    return float(match.argmax() * np.pi / _TURNS)


def around(points: Floats, symmetric: bool = False) -> Floats:
    """Four corners for an outline `(P, 2)`: its own if it has four, else its smallest rectangle.

    That of a `symmetric` one lies along its mirror axis; an aeroplane's smallest often does not.
    """
    if len(points) == 5 and (points[0] == points[-1]).all():
        points = points[:4]
    if len(points) == 4:
        return points
    if symmetric:
        return np.asarray(to_corners(enclose(points[None], np.array([mirror_axis(points)])))[0])
    # Relative to one of the points, since OpenCV works in float32.
    rectangle = cv2.minAreaRect((points - points[0]).astype(np.float32))
    return np.asarray(cv2.boxPoints(rectangle) + points[0], np.float64)
