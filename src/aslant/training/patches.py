"""The labelled parts of images, at the scales that the network will see them."""

from collections.abc import Iterator, Sequence
from pathlib import Path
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
        self.decoded: Pixels | Path | None = None  # all of it, in memory or as a file of bytes

    @property
    def shape(self) -> tuple[int, int, int]:
        return int(self.size[1]), int(self.size[0]), len(self.sample.raster.wanted)

    def strips(self) -> Iterator[Pixels]:
        """All of it from the top down, in exactly its shape."""
        left, width = self.shape[:2]
        for strip in self.sample.raster.strips(self.window, self.scale):
            yield strip[:left, :width]
            left = max(0, left - len(strip))
        yield np.repeat(strip[-1:, :width], left, 0)

    def read(self, view: Window) -> Pixels:
        """A view that starts on the grid."""
        left, top, width, height = view
        step = source_step(self.scale)
        start = np.array([left, top]) * step // GRID
        if self.decoded is None:
            end = -(-np.array([left + width, top + height]) // GRID) * step
            size = np.minimum(end, self.window[2:]) - start
            window = Window(*(start + self.window[:2]).tolist(), *size.tolist())
            pixels = self.sample.raster.read(window, self.scale)[:height, :width]
        elif isinstance(self.decoded, Path):  # mapped anew, so that its pages do not add up
            whole = np.memmap(self.decoded, np.uint8, "r", shape=self.shape)
            pixels = np.array(whole[top : top + height, left : left + width])
        else:
            pixels = self.decoded[top : top + height, left : left + width]
        if self.sample.area is None:
            return pixels
        # Unlabelled ground is not shown, so it teaches nothing.
        shown = *(start + self.window[:2]), *np.divide(pixels.shape[1::-1], self.scale)
        return blank_outside(pixels, self.sample.area, shown)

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
