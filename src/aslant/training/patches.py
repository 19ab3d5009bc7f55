"""The labelled parts of images, at the scales that the network will see them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from aslant.drawing import blank_outside
from aslant.geometry.boxes import Floats, Ints
from aslant.imagery.decoding import Window
from aslant.imagery.resampling import GRID, Pixels, exact_scale, source_step
from aslant.labels.dataset import Sample
from aslant.networks.matching import IGNORED
from aslant.training.augmentation import in_view, warp_pixels

_FAINTEST = 10  # pixels across a diagonal, under which a coarse patch leaves an object out


def diagonals(corners: Floats) -> Floats:
    return np.asarray(np.linalg.norm(corners[:, 0] - corners[:, 2], axis=1))


class Patch:
    """A labelled window of an image, in resampled pixels from its own corner.

    A `coarse` one is what the second pass sees, which does not look for small objects.
    """

    def __init__(self, sample: Sample, window: Window, scale: float, coarse: bool) -> None:
        self.sample, self.window, self.scale = sample, window, exact_scale(scale)
        self.coarse = coarse
        self.size = np.maximum(1, np.round(np.multiply(window[2:], self.scale))).astype(int)
        corners, labels = sample.objects.corners, sample.objects.labels
        if added := sample.model_labelled:
            corners = np.concatenate([corners, added.corners])
            labels = np.concatenate([labels, np.where(added.difficult, IGNORED, added.labels)])
        corners = (corners - window[:2]) * self.scale
        near = ((corners.max(1) > 0) & (corners.min(1) < self.size)).all(1)
        near &= diagonals(corners) >= _FAINTEST * coarse
        self.corners, self.labels = corners[near], labels[near]
        self.given = int(near[: len(sample.objects)].sum())  # the rest are model-labelled
        self.labelled = np.array([c not in sample.unlabelled for c in sample.objects.classes])
        self.cached: Pixels | None = None

    def read(self, view: Window) -> Pixels:
        left, top, width, height = view
        if self.cached is not None:
            return self.cached[top : top + height, left : left + width]
        step = source_step(self.scale)
        start = np.array([left, top]) * step // GRID
        end = np.minimum(-(-np.array([left + width, top + height]) // GRID) * step, self.window[2:])
        window = Window(*(start + self.window[:2]).tolist(), *(end - start).tolist())
        pixels = self.sample.raster.read(window, self.scale)
        if self.sample.area is not None:  # unlabelled ground is not shown, so it teaches nothing
            pixels = blank_outside(pixels, self.sample.area, window)
        return pixels[:height, :width]

    def warped(self, matrix: Floats, side: int, margin: int) -> Pixels:
        """The square that a matrix makes of it. `margin` is the grey beyond the image."""
        view = in_view(matrix, side, self.size)
        return warp_pixels(self.read(view), view, matrix, side, margin)


def given_objects(patches: Sequence[Patch]) -> tuple[Ints, Floats, Ints]:
    """The patch, corners and label of each object that came with the data."""
    return (
        np.repeat(np.arange(len(patches)), [x.given for x in patches]),
        np.concatenate([x.corners[: x.given] for x in patches]),
        np.concatenate([x.labels[: x.given] for x in patches]),
    )


def windows(sample: Sample) -> list[Window]:
    """The whole image, or a window around each separate part of its labelled area."""
    if sample.area is None:
        return [sample.raster.whole]
    parts: Any = getattr(sample.area, "geoms", [sample.area])
    bounds = [np.reshape(part.bounds, (2, 2)) for part in parts if part.area >= 1]
    corners = [(np.floor(a).astype(int), np.ceil(b).astype(int)) for a, b in bounds]
    return [Window(*a.tolist(), *(b - a).tolist()) for a, b in corners]
