"""Resampling, such that a pixel comes out the same in whichever window it is read.

Only in enlarging does a window's outermost half pixel differ, having no neighbour to blend with.
"""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]

GRID = 32  # windows that start on multiples of this, in resampled pixels, resample alike


def halvings(scale: float) -> int:
    return max(0, math.floor(-math.log2(scale)))


def source_step(scale: float) -> int:
    """How many of the image's pixels make `GRID` resampled ones. Scales are rounded to fit."""
    block: int = 2 ** halvings(scale)
    return block * max(1, round(GRID / scale / block))


def exact_scale(scale: float) -> float:
    return GRID / source_step(scale)


def strip_unit(scale: float) -> int:
    """The fewest rows that can be resampled apart from those below them."""
    step = source_step(scale)
    return math.lcm(step // math.gcd(step, GRID), 2 ** halvings(exact_scale(scale)))


def _resize(pixels: Pixels, scale: float, method: int) -> Pixels:
    """Not by `warpAffine`, which refuses a side of 32,767 pixels or more."""
    down, across = (max(scale, 1 / n) for n in pixels.shape[:2])
    return np.atleast_3d(np.asarray(cv2.resize(pixels, None, None, across, down, method), np.uint8))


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
    across, down = max(1, round(width * scale)), max(1, round(height * scale))
    for _ in range(halvings(scale)):
        pixels, scale = _resize(pixels, 0.5, cv2.INTER_AREA), 2 * scale
    if scale != 1:
        pixels = _resize(pixels, scale, cv2.INTER_LINEAR)
    return fitted(pixels, across, down)


def fitted(pixels: Pixels, width: int, height: int) -> Pixels:
    """Each step rounds its own size, so the last row and column may be spare or missing."""
    pixels = pixels[:height, :width]
    if pixels.shape[:2] == (height, width):
        return pixels
    return np.pad(
        pixels, ((0, height - pixels.shape[0]), (0, width - pixels.shape[1]), (0, 0)), "edge"
    )
