"""One image's way through prediction: planned as jobs, and put together from their results."""

import logging
import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, get_args

import numpy as np

from aslant.errors import AslantError, unknown
from aslant.evaluation.precision import LOWEST_SCORE
from aslant.files import PathLike
from aslant.imagery.decoding import Source
from aslant.imagery.raster import Raster
from aslant.imagery.resampling import exact_scale
from aslant.inference.blocks import Job
from aslant.inference.seams import Found, concatenate, merge, merge_passes, suppress, within
from aslant.inference.tiling import Block, plan
from aslant.labels.detections import Detections
from aslant.settings import check_keys
from aslant.spec import ModelSpec, Values

_VALUES = get_args(Values)
_LISTS: dict[str, Any] = {"classes": str, "bands": int, "scales": int | float}
_SHARED = 1.25  # both passes look for lengths within this factor of where one hands over
_MOST_ENLARGED = 6  # by a resolution alone, beyond which the objects are not there to be found

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Options:
    """The keywords of `Detector.predict`. docs/predicting.md explains each."""

    min_score: float | None = None
    classes: Sequence[str] | None = None
    scale: float | None = None
    gsd: float | None = None
    bands: Sequence[int] | None = None
    values: Values = "auto"
    within: PathLike | None = None
    scales: Sequence[float] = (1.0,)
    flip: bool = False

    @staticmethod
    def of(keywords: dict[str, Any]) -> Options:
        """From keywords that a user typed, where one value may stand for a list of it."""
        check_keys(keywords, Options.__dataclass_fields__)
        lists = {
            k: np.ravel(v).tolist() for k, v in keywords.items() if k in _LISTS and v is not None
        }
        for key, values in lists.items():
            if not all(isinstance(value, _LISTS[key]) for value in values):
                raise AslantError(f"Bad {key}: {keywords[key]!r}. Give a list, such as [1, 2, 3].")
        return Options(**keywords | lists)

    def __post_init__(self) -> None:
        if not isinstance(self.within, str | os.PathLike | None):
            raise AslantError("`within` is the path of a polygon layer.")
        if self.min_score is not None and not 0 <= self.min_score <= 1:
            raise AslantError(f"The minimum score is from 0 to 1, not {self.min_score}.")
        for scale in (self.scale, *(self.scales or [0])):
            if scale is not None and not 0.01 <= scale <= 16:
                raise AslantError(f"A scale is from 0.01 to 16, not {scale}.")
        if self.gsd is not None and not 0 < self.gsd < 1e5:
            raise AslantError(f"The ground resolution is in metres a pixel, not {self.gsd}.")
        if self.values not in _VALUES:
            raise unknown("kind of values", self.values, _VALUES)

    @cached_property
    def area(self) -> Any:
        from aslant.labels.layers import read_polygons

        return None if self.within is None else read_polygons(self.within)


def _scale_for(raster: Raster, spec: ModelSpec) -> float:
    """The model's own scale, changed only as far as brings the image to a resolution it knows."""
    if spec.gsd is None or raster.gsd is None:
        return spec.scale
    change = raster.gsd / float(np.clip(raster.gsd, *spec.gsd))
    learnt = "{:.3g} to {:.3g} m".format(*spec.gsd)
    known = f"{raster.name or 'The array'} has {raster.gsd:.3g} m pixels; the model learnt {learnt}"
    if change > _MOST_ENLARGED or not 0.01 <= change * spec.scale <= 16:
        raise AslantError(f"{known}. If that is wrong give --gsd, or else force a --scale.")
    if abs(change - 1) > 0.02:
        _log.info("%s, so it is resampled by %.2f.", known, change * spec.scale)
    return change * spec.scale


def _passes(spec: ModelSpec, scales: list[float]) -> list[tuple[float, tuple[float, float]]]:
    """The scale of each pass over an image, and the lengths that it looks for at that scale."""
    kinds = [(1.0, (0.0, math.inf))]
    if spec.coarse:
        factor, length = spec.coarse.factor, spec.coarse.length
        kinds = [(1, (0, length * _SHARED)), (factor, (factor * length / _SHARED, math.inf))]
    return list(dict.fromkeys((exact_scale(x * by), own) for by, own in kinds for x in scales))


class Scene:
    """`area` is a Shapely shape in pixels, outside which nothing is read or reported.

    `placed` says that the results will be put on a map.
    """

    def __init__(
        self,
        image: Source | Raster,
        spec: ModelSpec,
        options: Options,
        area: Any = None,
        placed: bool = False,
    ) -> None:
        raster = image if isinstance(image, Raster) else Raster(image)
        self.spec, self.options, self.area, self.placed = spec, options, area, placed
        self.raster = replace(
            raster,
            wanted=spec.bands,
            bands=options.bands or raster.bands,
            values=next((x.values for x in (options, raster, spec) if x.values != "auto"), "auto"),
            clip_sigmas=spec.clip_sigmas,
            stated_gsd=options.gsd or raster.stated_gsd,
        )
        self.min_score = spec.min_score if options.min_score is None else options.min_score
        named = options.classes
        if strangers := set(named or ()) - set(spec.classes):
            raise unknown("class", min(strangers), spec.classes)
        self.classes = named or spec.classes
        # Weaker pieces than were asked for take part, so that raising the threshold only filters.
        floor = max(1e-6, min(self.min_score, max(LOWEST_SCORE, self.min_score / 2)))
        self._floors = tuple(floor if c in self.classes else 2.0 for c in spec.classes)

    def _survey(self) -> Raster:
        """The raster, with all that is asked of its file known before it goes to any worker."""
        raster, picked = self.raster, self.spec.picked
        with raster.held_open():
            if not raster.bands and picked and raster.header.roles == picked.among:
                self.raster = raster = replace(raster, bands=picked.bands)
            if self.placed:
                raster.georeference  # noqa: B018 - a bad one is this image's error, not the writer's
            raster.fingerprint, raster.stretch, raster.limits  # noqa: B018
        return raster

    @cached_property
    def jobs(self) -> list[Job]:
        raster, spec, options = self._survey(), self.spec, self.options
        if options.area is not None:
            self.area = options.area.in_pixels(raster)
        base = options.scale or _scale_for(raster, spec)
        jobs = []
        for scale, lengths in _passes(spec, [base * factor for factor in options.scales]):
            width, height = (max(1, round(n * scale)) for n in (raster.width, raster.height))
            overlap = round(spec.tile * spec.overlap)
            blocks = plan(width, height, spec.tile, overlap, raster.header.access)
            blocks = [self._needed(block, scale) for block in blocks]
            settings = self._floors, options.flip, lengths
            jobs += [Job(raster, scale, block, *settings) for block in blocks if block.tiles]
        if not jobs:
            _log.warning("%s lies outside the area, so none of it is read.", raster.name)
        return jobs

    def _needed(self, block: Block, scale: float) -> Block:
        if self.area is None:
            return block
        import shapely

        frames = shapely.box(*np.array([tile.bounds for tile in block.tiles]).T / scale)
        touched = shapely.intersects(self.area, frames)
        return block._replace(tiles=[t for t, k in zip(block.tiles, touched, strict=True) if k])

    def _parts(self, result: Callable[[Job], Found], coarse: bool) -> Iterator[Found]:
        """Each block's settled objects, and then those on the seams between the blocks."""
        jobs = [job for job in self.jobs if bool(job.lengths[0]) == coarse]
        for scale in dict.fromkeys(job.scale for job in jobs):
            seams, back = [], np.array([*[1 / scale] * 4, 1])
            for job in jobs:
                if job.scale == scale:
                    found = result(job)
                    settled = within(found.boxes, job.block.interior)
                    seams.append(found.take(~settled))
                    yield found._replace(boxes=found.boxes * back).take(settled & ~found.spare)
            found = merge(seams, self.spec.nms_iou)
            if len(found.scores):
                yield found._replace(boxes=found.boxes * back).take(~found.spare)

    def detections(self, result: Callable[[Job], Found]) -> Iterator[Detections]:
        """The objects in one part or more, given a way to get each job's result."""
        parts, nms_iou = self._parts(result, coarse=False), self.spec.nms_iou
        if len(self.options.scales) > 1 or not self.jobs:
            parts = iter([suppress(concatenate(list(parts)), nms_iou)])
        if self.spec.coarse:
            large = suppress(concatenate(list(self._parts(result, coarse=True))), nms_iou)
            parts = merge_passes(parts, large, self.spec.min_score)
        for found in parts:
            kept = found.scores >= self.min_score
            if self.area is not None:
                import shapely

                kept &= shapely.intersects_xy(self.area, found.boxes[:, :2])
            boxes, scores, labels, _, _ = found.take(kept)
            yield Detections.from_boxes(
                boxes, labels, self.spec.classes, scores=scores, raster=self.raster
            )
