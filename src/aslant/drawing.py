"""Boxes on pixels."""

import colorsys
from pathlib import Path

import cv2
import numpy as np

from aslant.files import write_bytes
from aslant.geometry.boxes import Floats, Ints
from aslant.imagery.raster import Pixels

_SUBPIXEL_BITS = 4
_SHORTEST_CAPTIONED = 40  # pixels; captions would bury smaller objects


def colour(label: int) -> tuple[int, ...]:
    """A bright RGB colour for a class. Steps of the golden ratio keep neighbours apart."""
    return tuple(round(255 * c) for c in colorsys.hsv_to_rgb((0.15 + 0.618 * label) % 1, 0.9, 1))


def polygon(corners: Floats) -> tuple[np.typing.NDArray[np.int32], int]:
    """Corners in OpenCV's frame, where (0, 0) is a pixel's centre, and their fixed-point shift."""
    return np.round((corners - 0.5) * 2**_SUBPIXEL_BITS).astype(np.int32), _SUBPIXEL_BITS


def draw(pixels: Pixels, corners: Floats, labels: Ints, captions: list[str]) -> Pixels:
    """A copy of RGB pixels with `(N, 4, 2)` outlines, coloured by label."""
    canvas = np.array(pixels, order="C")
    for quad, label, caption in zip(corners, labels, captions, strict=True):
        ink = colour(int(label))
        large = np.ptp(quad, axis=0).max() >= _SHORTEST_CAPTIONED
        points, shift = polygon(quad)
        cv2.polylines(canvas, [points], True, ink, 2 if large else 1, cv2.LINE_AA, shift)
        if large:
            font = cv2.FONT_HERSHEY_SIMPLEX
            (width, height), base = cv2.getTextSize(caption, font, 0.45, 1)
            x, y = quad[quad[:, 1].argmin()]
            x, y = int(max(0, min(x, canvas.shape[1] - width))), int(max(y, height + base))
            cv2.rectangle(canvas, (x, y - height - base), (x + width, y), ink, cv2.FILLED)
            cv2.putText(canvas, caption, (x, y - base), font, 0.45, (0, 0, 0), 1, cv2.LINE_AA)
    return canvas


def save_picture(pixels: Pixels, path: Path) -> None:
    """Write RGB pixels in the format that the suffix names."""
    _, data = cv2.imencode(path.suffix, cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))
    write_bytes(path, data.tobytes())
