"""Batches of crops drawn from whole scenes, so that no data set needs cutting up first."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from aslant.geometry.boxes import Flags, Floats, Ints
from aslant.imagery.raster import BLANK
from aslant.imagery.resampling import Pixels
from aslant.labels.dataset import Dataset
from aslant.networks.matching import BACKGROUND, Targets
from aslant.training.augmentation import (
    degrade,
    false_colour,
    random_view,
    random_zoom,
    recolour,
    warp_objects,
)
from aslant.training.pasting import Donors
from aslant.training.patches import Patch, diagonals, given_objects, windows
from aslant.training.recipe import Recipe

_SMALL = 0.35  # of a crop: a diagonal that fits a quarter of a mosaic
_LEAST_COARSE = 28  # pixels: the diagonal from which a crop of a coarse patch is placed on it
_RAREST = 0.01  # of the objects: a rarer kind, which may be a slip, is favoured no further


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


class _Lottery:
    """Draws one of the indices `members`, as often as `weights` has it."""

    def __init__(self, weights: Floats, members: Ints) -> None:
        self._members, self._sums = members, np.cumsum(weights[members])

    def __bool__(self) -> bool:
        return bool(len(self._members))

    def draw(self, rng: np.random.Generator) -> int:
        return int(self._members[self._sums.searchsorted(rng.random() * self._sums[-1], "right")])


class Crops(torch.utils.data.Dataset[Batch]):
    """`crops[step]` is that step's batch. It depends on the seed and the step alone.

    `part` is which share of each batch to draw, and out of how many.
    """

    def __init__(
        self, data: Dataset, recipe: Recipe, scale: float, part: tuple[int, int] = (0, 1)
    ) -> None:
        self.recipe, self._part = recipe, part
        self.patches = patches = [
            Patch(x, window, (x.scale or scale) * factor, factor < 1)
            for factor in filter(None, (1, recipe.coarse))
            for x in data
            for window in windows(x)
        ]
        areas = np.array([patch.size.prod() for patch in patches], float)
        self.per_epoch = max(1, round(np.maximum(areas / recipe.crop**2, 1).sum() / recipe.batch))
        self._by_area = _Lottery(areas, np.arange(len(areas)))
        self._donors = Donors([x for x in patches if not x.coarse]) if recipe.paste else None

        owners, corners, labels = given_objects(patches)
        sizes, sought = diagonals(corners), np.ones(len(labels), bool)
        if recipe.coarse:  # each pass is shown the sizes that it suits
            coarse = np.array([patch.coarse for patch in patches])[owners]
            sought = np.where(coarse, sizes >= _LEAST_COARSE, sizes <= recipe.crop)
        self._owners, self._labels, self._sizes = owners[sought], labels[sought], sizes[sought]
        self._centres = corners[sought].mean(1)
        # Either divisor keeps a car park from crowding out all the scenes with a few objects.
        crowding = np.sqrt(np.bincount(self._owners)[self._owners]) ** (1 - recipe.balance)
        weights = 1 / (crowding * _commonness(self._labels, self._sizes) ** recipe.balance)
        weights *= np.array([recipe.favour.get(name, 1) for name in data.classes])[self._labels]
        small = self._sizes < _SMALL * recipe.crop
        self._any = _Lottery(weights, np.arange(len(weights)))
        self._small = _Lottery(weights, np.flatnonzero(small))
        self._mosaics = recipe.mosaic * np.average(small, weights=weights) if small.any() else 0
        # A mosaic of images that label different things could teach little as background.
        kinds = np.array([[*patch.labelled, patch.sample.min_size > 0] for patch in patches])
        self._kinds = np.unique(kinds, axis=0, return_inverse=True)[1].ravel()
        self._alike = [
            (
                _Lottery(weights, np.flatnonzero(small & (self._kinds[self._owners] == kind))),
                _Lottery(areas, np.flatnonzero(self._kinds == kind)),
            )
            for kind in range(self._kinds.max() + 1)
        ]

    def _view(
        self, side: int, objects: _Lottery, patches: _Lottery, rng: np.random.Generator
    ) -> Crop:
        """A square of one image, most often near one of these objects."""
        recipe, size = self.recipe, None
        if rng.random() < recipe.near_object and objects:
            index = objects.draw(rng)
            patch, size = self.patches[self._owners[index]], self._sizes[index]
            zoom = random_zoom(size, side, recipe, rng)
            centre = self._centres[index] + side / zoom * rng.uniform(-0.3, 0.3, 2)
        else:
            patch, zoom = self.patches[patches.draw(rng)], random_zoom(None, side, recipe, rng)
            centre = patch.size * rng.random(2)
        inset = np.minimum(0.35 * side / zoom, patch.size / 2)  # keeps most of it on the scene
        matrix = random_view(np.clip(centre, inset, patch.size - inset), side, zoom, recipe, rng)
        pixels = patch.warped(matrix, side, 0 if rng.random() < recipe.black_margin else BLANK)
        boxes, labels = warp_objects(patch.corners, patch.labels, matrix, side)
        if self._donors and size and rng.random() < recipe.paste:
            row = self._donors.paste_row(pixels, boxes, self._labels[index], 0.9 * size * zoom, rng)
            boxes, labels = np.concatenate([boxes, row[0]]), np.concatenate([labels, row[1]])
        pixels = recolour(pixels, recipe.colour, rng)
        if rng.random() < recipe.false_colour:
            pixels = false_colour(pixels, rng)
        if rng.random() < recipe.degrade:
            pixels = degrade(pixels, rng)
        return Crop(
            pixels, boxes, labels, patch.labelled, patch.sample.min_size * patch.scale * zoom
        )

    def _crop(self, rng: np.random.Generator) -> Crop:
        side = self.recipe.crop
        if rng.random() < self._mosaics:
            objects, patches = self._alike[self._kinds[self._owners[self._small.draw(rng)]]]
            return mosaic([self._view(side // 2, objects, patches, rng) for _ in range(4)])
        return self._view(side, self._any, self._by_area, rng)

    def __getitem__(self, step: int) -> Batch:
        part, parts = self._part
        own = range(self.recipe.batch)[part::parts]
        return collate(
            [self._crop(np.random.default_rng([self.recipe.seed, step, i])) for i in own]
        )
