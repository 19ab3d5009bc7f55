"""Boxes on pixels."""

import colorsys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from aslant.errors import AslantError
from aslant.files import write_bytes
from aslant.geometry.boxes import Floats, Ints
from aslant.imagery.raster import BLANK
from aslant.imagery.resampling import Pixels

_SUBPIXEL_BITS = 4
_LEAST_CAPTIONED = 20, 40  # pixels across and along; captions would bury smaller objects


def colour(label: int) -> tuple[int, ...]:
    """A bright RGB colour for a class. Steps of the golden ratio keep neighbours apart."""
    return tuple(round(255 * c) for c in colorsys.hsv_to_rgb((0.15 + 0.618 * label) % 1, 0.9, 1))


def polygon(corners: Floats) -> tuple[np.typing.NDArray[np.int32], int]:
    """Corners in OpenCV's frame, where (0, 0) is a pixel's centre, and their fixed-point shift."""
    return np.round((corners - 0.5) * 2**_SUBPIXEL_BITS).astype(np.int32), _SUBPIXEL_BITS


def outline(canvas: Pixels, corners: Floats, ink: tuple[int, ...], thickness: int) -> None:
    points, shift = polygon(corners.clip(-1e5, 1e5))
    cv2.polylines(canvas, [points], True, ink, thickness, cv2.LINE_AA, shift)


def draw(pixels: Pixels, corners: Floats, labels: Ints, captions: list[str]) -> Pixels:
    """A copy of RGB pixels with `(N, 4, 2)` outlines, coloured by label."""
    canvas = np.array(pixels, order="C")
    captioned = np.zeros(canvas.shape[:2], bool)
    for quad, label, caption in zip(corners, labels, captions, strict=True):
        ink = colour(int(label))
        large = (
            np.sort(np.linalg.norm(np.diff(quad[:3], axis=0), axis=1)) >= _LEAST_CAPTIONED
        ).all()
        outline(canvas, quad, ink, 2 if large else 1)
        if large:
            font = cv2.FONT_HERSHEY_SIMPLEX
            (width, height), base = cv2.getTextSize(caption, font, 0.45, 1)
            x, y = quad[quad[:, 1].argmin()]
            x, y = int(max(0, min(x, canvas.shape[1] - width))), int(max(y, height + base))
            if (place := captioned[y - height - base : y, x : x + width]).any():
                continue
            place[:] = True
            cv2.rectangle(canvas, (x, y - height - base), (x + width, y), ink, cv2.FILLED)
            cv2.putText(canvas, caption, (x, y - base), font, 0.45, (0, 0, 0), 1, cv2.LINE_AA)
    return canvas


def blank_outside(pixels: Pixels, area: Any, window: Sequence[float]) -> Pixels:
    """A window's pixels, at any scale, with no data outside a Shapely shape in image pixels."""
    import rasterio.features

    height, width, _ = pixels.shape
    left, top, across, down = window
    frame = rasterio.Affine(across / width, 0, left, 0, down / height, top)
    outside = rasterio.features.geometry_mask([area], (height, width), frame) if area.area else True
    return np.where(np.atleast_3d(outside), np.uint8(BLANK), pixels)


def encode(pixels: Pixels, suffix: str, quality: int = 92) -> bytes:
    """RGB or grey pixels in the format that a suffix names."""
    if not cv2.haveImageWriter(suffix):
        raise AslantError(f"Cannot write a picture as {suffix!r}. End its name in .jpg or .png.")
    options = [cv2.IMWRITE_JPEG_QUALITY, quality] if suffix == ".jpg" else []
    return cv2.imencode(suffix, pixels[..., ::-1], options)[1].tobytes()


def save_picture(pixels: Pixels, path: Path) -> None:
    write_bytes(path, encode(pixels, path.suffix))
