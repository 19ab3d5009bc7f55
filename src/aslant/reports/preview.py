"""An image with its detections drawn on it."""

from pathlib import Path

import numpy as np

from aslant.drawing import draw, save_picture
from aslant.imagery.raster import Raster, Window
from aslant.labels.detections import Detections

_LONGEST_SIDE = 4096
_PIXELS_AT_ONCE = 2**25


def save_preview(raster: Raster, found: Detections, path: Path) -> None:
    """Write the picture, shrunk by a whole factor if a side is over 4096 pixels."""
    factor = -(-max(raster.width, raster.height) // _LONGEST_SIDE)
    rows = factor * max(1, _PIXELS_AT_ONCE // (factor * raster.width))
    strips = [
        raster.read(Window(0, top, raster.width, min(rows, raster.height - top)), 1 / factor)
        for top in range(0, raster.height, rows)
    ]
    captions = [f"{name} {s:.2f}" for name, s in zip(found.names, found.scores, strict=True)]
    save_picture(draw(np.vstack(strips), found.corners / factor, found.labels, captions), path)
