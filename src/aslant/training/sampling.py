"""Batches of crops drawn from whole scenes, so that no data set needs cutting up first."""

import logging
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from aslant.errors import AslantError
from aslant.geometry.boxes import Floats, Ints
from aslant.imagery.raster import Pixels, Raster, image_size
from aslant.labels.dataset import Dataset
from aslant.networks.matching import BACKGROUND, Targets
from aslant.training.augmentation import random_view, recolour, warp_objects, warp_pixels
from aslant.training.recipe import Recipe

_SHORTEST_SIDE = 8  # pixels that the thinner objects should keep
_LONGEST_SHARE = 0.8  # of a crop, that the longer objects should fit in

_log = logging.getLogger(__name__)


def choose_scale(data: Dataset, crop: int) -> float:
    """Shrink until most objects fit in a crop, but not so far that the thin ones vanish."""
    boxes = np.concatenate([sample.objects.boxes for sample in data])
    longer, thinner = np.percentile(boxes[:, 2], 90), np.percentile(boxes[:, 3], 10)
    fits = min(1.0, _LONGEST_SHARE * crop / max(longer, 1))
    visible = min(2.0, _SHORTEST_SIDE / max(thinner, 1))
    return max(0.05, round(20 * float(max(fits, visible))) / 20)


class Batch(NamedTuple):
    pixels: Tensor
    targets: Targets


def collate(crops: list[tuple[Pixels, Floats, Ints]]) -> Batch:
    """Stack crops, each its pixels, boxes and labels."""
    most = max(1, *(len(labels) for _, _, labels in crops))
    targets = Targets(torch.zeros(len(crops), most, 5), torch.full((len(crops), most), BACKGROUND))
    for i, (_, boxes, labels) in enumerate(crops):
        targets.boxes[i, : len(boxes)] = torch.tensor(boxes)
        targets.labels[i, : len(labels)] = torch.tensor(labels)
    return Batch(torch.from_numpy(np.stack([pixels for pixels, _, _ in crops])), targets)


class Crops(torch.utils.data.Dataset[Batch]):
    """`crops[step]` is that step's batch. It depends on the seed and the step alone."""

    def __init__(self, data: Dataset, recipe: Recipe, scale: float) -> None:
        self.data, self.recipe, self.scale = data, recipe, scale
        self.sizes = np.array([image_size(sample.image_path()) for sample in data])
        areas = self.sizes.prod(1) * scale**2
        self.per_epoch = max(1, round(np.maximum(areas / recipe.crop**2, 1).sum() / recipe.batch))
        self._by_area = areas / areas.sum()
        # The root keeps a car park from crowding out all the scenes with a few objects.
        weights = np.sqrt([len(sample.objects) for sample in data])
        self._by_objects = weights / weights.sum()
        self._cached = np.cumsum(3 * areas) <= recipe.cache_gb * 1e9
        self._cache: dict[int, Pixels] = {}
        if not self._cached.all():
            _log.warning(
                "The images take %.1f GB, so some are decoded again for every crop. If there is "
                "memory to spare, raise it with --set cache_gb=N.",
                3 * areas.sum() / 1e9,
            )

    def fill_cache(self, index: int) -> None:
        if self._cached[index]:
            self._cache[index] = self._scene(index)

    def _scene(self, index: int) -> Pixels:
        if index in self._cache:
            return self._cache[index]
        raster = Raster(path := self.data[index].image_path())
        if (raster.width, raster.height) != tuple(self.sizes[index]):
            raise AslantError(f"{path} has an orientation tag that is ambiguous. Save it upright.")
        return raster.read(scale=self.scale)

    def _crop(self, rng: np.random.Generator) -> tuple[Pixels, Floats, Ints]:
        side = self.recipe.crop
        near = rng.random() < self.recipe.near_object
        index = rng.choice(len(self.data), p=self._by_objects if near else self._by_area)
        scene, objects = self._scene(index), self.data[index].objects
        size = np.array(scene.shape[1::-1])
        corners = objects.corners * (size / self.sizes[index])
        if near:
            centre = rng.choice(corners).mean(0) + side * rng.uniform(-0.3, 0.3, 2)
        else:
            centre = size * rng.random(2)
        margin = np.minimum(0.35 * side, size / 2)  # keeps most of the crop on the scene
        matrix = random_view(np.clip(centre, margin, size - margin), self.recipe, rng)
        pixels = recolour(warp_pixels(scene, matrix, side), self.recipe.colour, rng)
        return pixels, *warp_objects(corners, objects.labels, matrix, side)

    def __getitem__(self, step: int) -> Batch:
        rng = np.random.default_rng([self.recipe.seed, step])
        return collate([self._crop(rng) for _ in range(self.recipe.batch)])
