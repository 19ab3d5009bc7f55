"""What a training set says about the model that suits it: scale, bands and resolutions."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from aslant.errors import AslantError, few
from aslant.imagery.bands import GREY, RGB, own_bands
from aslant.labels.dataset import Dataset
from aslant.spec import ModelSpec
from aslant.training.recipe import Recipe

_SHORTEST_SIDE = 8  # pixels that the thinner objects should keep
_LONGEST_SHARE = 0.8  # of a crop, that the longer objects should fit in


def choose_scale(data: Dataset, crop: int) -> float:
    """Shrink until most objects fit in a crop, but not so far that the thin ones vanish."""
    boxes = np.concatenate([np.zeros((0, 5)), *(x.objects.boxes for x in data if not x.scale)])
    if not len(boxes):
        return 1.0
    longer, thinner = np.percentile(boxes[:, 2], 90), np.percentile(boxes[:, 3], 10)
    fits = min(1.0, _LONGEST_SHARE * crop / max(longer, 1))
    visible = min(2.0, _SHORTEST_SIDE / max(thinner, 1))
    return max(0.05, round(20 * float(max(fits, visible))) / 20)


def outgrows(data: Dataset, scale: float, crop: int) -> bool:
    """Whether over one object in twenty is longer than a crop, and so needs a coarse pass."""
    lengths = np.concatenate([x.objects.boxes[:, 2] * (x.scale or scale) for x in data])
    return bool(np.mean(lengths > crop) > 0.05)


def choose_model_bands(data: Dataset, given: Sequence[int] | None) -> tuple[str, ...]:
    """Three bands are taken for colours and one for grey; any other count goes by number."""
    if given:
        return {1: GREY, 3: RGB}.get(len(given), tuple(map(str, given)))
    kinds = {own_bands(sample.raster.roles) for sample in data}
    if len(kinds) > 1 and not kinds <= {RGB, GREY}:
        listed = few(",".join(kind) for kind in kinds)
        raise AslantError(f"The images have different bands ({listed}). Choose some with --bands.")
    return max(kinds, key=len)


def learnt_resolutions(data: Dataset, scale: float) -> tuple[float, float] | None:
    """The range of metres a pixel that the model knows at its own scale, if most images say."""
    stated = [x.raster.gsd * scale / (x.scale or scale) for x in data if x.raster.gsd]
    return (min(stated), max(stated)) if 2 * len(stated) > len(data) else None


def as_seen(data: Dataset, spec: ModelSpec, recipe: Recipe) -> Dataset:
    """The data with its images read as the model takes them, which each must allow."""
    samples = []
    for sample in data:
        raster = replace(sample.raster, wanted=spec.bands, bands=recipe.bands, values=recipe.values)
        raster = replace(raster, clip_sigmas=spec.clip_sigmas)
        raster.chosen  # noqa: B018 - a bad image should stop a run now, not at its end
        samples.append(replace(sample, objects=replace(sample.objects, raster=raster)))
    return replace(data, samples=tuple(samples))
