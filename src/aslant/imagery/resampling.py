"""Resampling, such that a pixel comes out the same in whichever window it is read."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]

GRID = 32  # windows that start on multiples of this, in resampled pixels, resample alike


def _halvings(scale: float) -> int:
    return max(0, math.floor(-math.log2(scale)))


def source_step(scale: float) -> int:
    """How many of the image's pixels make `GRID` resampled ones. Scales are rounded to fit."""
    block: int = 2 ** _halvings(scale)
    return block * max(1, round(GRID / scale / block))


def exact_scale(scale: float) -> float:
    return GRID / source_step(scale)


def strip_unit(scale: float) -> int:
    """The fewest rows that can be resampled apart from those below them."""
    step = source_step(scale)
    return math.lcm(step // math.gcd(step, GRID), 2 ** _halvings(exact_scale(scale)))


def resample(pixels: Pixels, scale: float) -> Pixels:
    """By `exact_scale(scale)`: 2x2 means while they fit, and bilinear for the rest.

    That averages nearly as well as OpenCV's area filter, in a third of its time.
    """
    scale = exact_scale(scale)
    if scale == 1:
        return pixels
    height, width, bands = pixels.shape
    if bands > 4:  # the most that OpenCV takes
        return np.dstack([resample(pixels[..., i : i + 4], scale) for i in range(0, bands, 4)])
    size = max(1, round(width * scale)), max(1, round(height * scale))
    image: cv2.typing.MatLike = pixels
    for _ in range(_halvings(scale)):
        down, across = (max(0.5, 1 / n) for n in image.shape[:2])
        image, scale = cv2.resize(image, None, None, across, down, cv2.INTER_AREA), 2 * scale
    if scale != 1 or image.shape[1::-1] != size:
        shift = (scale - 1) / 2  # OpenCV puts (0, 0) at the centre of a pixel
        matrix = np.array([[scale, 0, shift], [0, scale, shift]])
        image = cv2.warpAffine(image, matrix, size, borderMode=cv2.BORDER_REPLICATE)
    return np.atleast_3d(np.asarray(image, np.uint8))
