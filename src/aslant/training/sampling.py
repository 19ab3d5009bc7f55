"""Batches of crops drawn from whole scenes, so that no data set needs cutting up first."""

import logging
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from aslant.drawing import blank_outside
from aslant.geometry.boxes import Flags, Floats, Ints
from aslant.imagery.decoding import Window
from aslant.imagery.raster import BLANK
from aslant.imagery.resampling import GRID, Pixels, exact_scale, source_step
from aslant.labels.dataset import Dataset, Sample
from aslant.networks.matching import BACKGROUND, Targets
from aslant.progress import track
from aslant.training.augmentation import in_view, random_view, recolour, warp_objects, warp_pixels
from aslant.training.recipe import Recipe

_SMALL = 0.35  # of a crop: a diagonal that fits a quarter of a mosaic
_RAREST = 0.01  # of the objects: a rarer kind, which may be a slip, is favoured no further

_log = logging.getLogger(__name__)


class Crop(NamedTuple):
    pixels: Pixels
    boxes: Floats
    labels: Ints
    labelled: Flags  # for each class
    min_size: float = 0


class Batch(NamedTuple):
    pixels: Tensor
    targets: Targets


def collate(crops: list[Crop]) -> Batch:
    pixels, _, _, labelled, min_size = zip(*crops, strict=True)
    shape = len(crops), max(1, *(len(crop.labels) for crop in crops))
    boxes, labels = np.zeros((*shape, 5), np.float32), np.full(shape, BACKGROUND)
    for i, crop in enumerate(crops):
        boxes[i, : len(crop.boxes)], labels[i, : len(crop.labels)] = crop.boxes, crop.labels
    columns = boxes, labels, np.stack(labelled), np.array(min_size, np.float32)
    return Batch(torch.from_numpy(np.stack(pixels)), Targets(*map(torch.from_numpy, columns)))


def mosaic(quarters: list[Crop]) -> Crop:
    """Four crops as one, row by row. It teaches as background only what they all label."""
    pixels, boxes, labels, labelled, min_size = zip(*quarters, strict=True)
    side = len(pixels[0])
    moved = [x + np.array([i % 2, i // 2, 0, 0, 0]) * side for i, x in enumerate(boxes)]
    return Crop(
        np.vstack([np.hstack(pixels[:2]), np.hstack(pixels[2:])]),
        np.concatenate(moved),
        np.concatenate(labels),
        np.logical_and.reduce(labelled),
        max(min_size),
    )


def _commonness(labels: Ints, sizes: Floats) -> Floats:
    """For each object, how many share its class and its half octave of size."""
    kinds = np.column_stack([labels, np.round(2 * np.log2(np.maximum(sizes, 1)))])
    _, kind, counts = np.unique(kinds, axis=0, return_inverse=True, return_counts=True)
    return np.maximum(counts[kind.ravel()], _RAREST * len(labels))


def _draw(summed_weights: Floats, rng: np.random.Generator) -> int:
    return int(np.searchsorted(summed_weights, rng.random() * summed_weights[-1], "right"))


class _Patch:
    """A labelled window of an image, in resampled pixels from its own corner."""

    def __init__(self, sample: Sample, window: Window, scale: float) -> None:
        self.sample, self.window, self.scale = sample, window, exact_scale(scale)
        self.size = np.maximum(1, np.round(np.multiply(window[2:], self.scale))).astype(int)
        corners = (sample.objects.corners - window[:2]) * self.scale
        near = ((corners.max(1) > 0) & (corners.min(1) < self.size)).all(1)
        self.corners, self.labels = corners[near], sample.objects.labels[near]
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


def _windows(sample: Sample) -> list[Window]:
    """The whole image, or a window around each separate part of its labelled area."""
    if sample.area is None:
        return [sample.raster.whole]
    parts: Any = getattr(sample.area, "geoms", [sample.area])
    bounds = [np.reshape(part.bounds, (2, 2)) for part in parts if part.area >= 1]
    corners = [(np.floor(a).astype(int), np.ceil(b).astype(int)) for a, b in bounds]
    return [Window(*a.tolist(), *(b - a).tolist()) for a, b in corners]


class Crops(torch.utils.data.Dataset[Batch]):
    """`crops[step]` is that step's batch. It depends on the seed and the step alone."""

    def __init__(self, data: Dataset, recipe: Recipe, scale: float) -> None:
        self.recipe = recipe
        self.patches = [_Patch(x, window, x.scale or scale) for x in data for window in _windows(x)]
        areas = np.array([patch.size.prod() for patch in self.patches], float)
        self.per_epoch = max(1, round(np.maximum(areas / recipe.crop**2, 1).sum() / recipe.batch))
        self._by_area = np.cumsum(areas)
        counts = [len(patch.labels) for patch in self.patches]
        corners = np.concatenate([patch.corners for patch in self.patches])
        labels = np.concatenate([patch.labels for patch in self.patches])
        self._owners, self._centres = np.repeat(np.arange(len(counts)), counts), corners.mean(1)
        sizes = np.linalg.norm(corners[:, 0] - corners[:, 2], axis=1)
        # Either divisor keeps a car park from crowding out all the scenes with a few objects.
        crowding = np.sqrt(np.repeat(counts, counts)) ** (1 - recipe.balance)
        weights = 1 / (crowding * _commonness(labels, sizes) ** recipe.balance)
        small = sizes < _SMALL * recipe.crop
        self._any, self._small = np.cumsum(weights), np.cumsum(weights * small)
        self._mosaics = recipe.mosaic * np.average(small, weights=weights) if small.any() else 0
        self._bytes = areas * len(data[0].raster.wanted)

    def fill_cache(self) -> None:
        """Decode as many of the images as the recipe lets stay in memory."""
        fits = np.cumsum(self._bytes) <= self.recipe.cache_gb * 1e9
        for patch in track(self.patches[: fits.sum()], "Reading images"):
            patch.cached = patch.read(Window(0, 0, *patch.size.tolist()))
        if not fits.all():
            _log.warning(
                "The images take %.1f GB, so some are read again for every crop. If there is "
                "memory to spare, raise it with --set cache_gb=N.",
                self._bytes.sum() / 1e9,
            )

    def _view(self, side: int, objects: Floats, rng: np.random.Generator) -> Crop:
        """A square of one image, most often near an object drawn by these summed weights."""
        recipe = self.recipe
        if rng.random() < recipe.near_object and len(objects):
            index = _draw(objects, rng)
            patch = self.patches[self._owners[index]]
            centre = self._centres[index] + side * rng.uniform(-0.3, 0.3, 2)
        else:
            patch = self.patches[_draw(self._by_area, rng)]
            centre = patch.size * rng.random(2)
        inset = np.minimum(0.35 * side, patch.size / 2)  # keeps most of the crop on the scene
        matrix = random_view(np.clip(centre, inset, patch.size - inset), side, recipe, rng)
        view = in_view(matrix, side, patch.size)
        black = recipe.black_margin and rng.random() < recipe.black_margin
        pixels = warp_pixels(patch.read(view), view, matrix, side, 0 if black else BLANK)
        return Crop(
            recolour(pixels, recipe.colour, rng),
            *warp_objects(patch.corners, patch.labels, matrix, side),
            patch.labelled,
            patch.sample.min_size * patch.scale * float(np.hypot(*matrix[0, :2])),
        )

    def _crop(self, rng: np.random.Generator) -> Crop:
        side = self.recipe.crop
        if self._mosaics and rng.random() < self._mosaics:
            return mosaic([self._view(side // 2, self._small, rng) for _ in range(4)])
        return self._view(side, self._any, rng)

    def __getitem__(self, step: int) -> Batch:
        rng = np.random.default_rng([self.recipe.seed, step])
        return collate([self._crop(rng) for _ in range(self.recipe.batch)])
