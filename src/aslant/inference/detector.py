"""The one prediction pipeline: tile, run a network, suppress, merge."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aslant.errors import AslantError, unknown
from aslant.evaluation.precision import LOWEST_SCORE, Scores, score
from aslant.files import PathLike
from aslant.geometry.boxes import canonical, from_corners, to_corners
from aslant.geometry.overlap import nms
from aslant.imagery.raster import BLANK, Pixels, Raster, Window
from aslant.inference.tiling import Found, cut_by, merge, plan
from aslant.labels.dataset import Dataset
from aslant.labels.detections import Detections
from aslant.progress import track
from aslant.spec import ModelSpec

# Pixels (B, H, W, 3) to boxes (B, K, 5) and class scores (B, K, C)
Candidates = tuple[NDArray[np.float32], NDArray[np.float32]]
Runtime = Callable[[Pixels], Candidates]

_BUCKET = 128  # inputs are padded to a few sizes, since a runtime compiles for each
_CROWDED = 0.9  # of the proposals

_log = logging.getLogger(__name__)


class Detector:
    """A model that is ready to predict. `aslant.load` makes one."""

    def __init__(self, spec: ModelSpec, runtime: Runtime) -> None:
        self.spec = spec
        self.runtime = runtime

    @property
    def classes(self) -> tuple[str, ...]:
        return self.spec.classes

    def predict(
        self,
        image: PathLike | NDArray[Any] | Raster,
        *,
        min_score: float | None = None,
        classes: Sequence[str] | None = None,
        scale: float | None = None,
    ) -> Detections:
        """The objects in a file or an HxWxC uint8 RGB array of any size, best first.

        `min_score` and `scale` default to the model's own. Boxes are in the image's pixels.
        """
        min_score = self.spec.min_score if min_score is None else min_score
        scale = self.spec.scale if scale is None else scale
        if not 0 <= min_score <= 1:
            raise AslantError(f"The minimum score is from 0 to 1, not {min_score}.")
        if not 0.01 <= scale <= 16:
            raise AslantError(f"The scale is from 0.01 to 16, not {scale}.")
        if strangers := set(classes or ()) - set(self.classes):
            raise unknown("class", min(strangers), self.classes)
        # Weaker pieces than were asked for take part, so that raising the threshold only filters.
        floor = min(min_score, max(LOWEST_SCORE, min_score / 2))
        floors = np.array([floor if not classes or c in classes else np.inf for c in self.classes])

        raster = image if isinstance(image, Raster) else Raster(image)
        windows = plan(raster.width, raster.height, int(self.spec.tile / scale))
        tiles = [self._predict_tile(raster, window, scale, floors) for window in windows]
        found = merge(tiles, self.spec.nms_iou)
        found = found.take(found.scores >= min_score)
        return Detections.from_boxes(
            found.boxes, found.labels, self.classes, scores=found.scores, image=raster.name
        )

    def evaluate(self, data: Dataset, scale: float | None = None) -> Scores:
        """Predict each whole image of a data set, and score the result."""
        paths = [sample.image_path() for sample in data]
        found = [
            self.predict(path, min_score=LOWEST_SCORE, scale=scale)
            for path in track(paths, "Scoring")
        ]
        return score([sample.objects for sample in data], found)

    def _pad(self, pixels: Pixels) -> Pixels:
        step = self.spec.tile if self.spec.fixed_tile else _BUCKET
        height, width = (min(self.spec.tile, n + -n % step) for n in pixels.shape[:2])
        batch = np.full((1, height, width, 3), BLANK, np.uint8)
        batch[0, : pixels.shape[0], : pixels.shape[1]] = pixels
        return batch

    def _predict_tile(
        self, raster: Raster, window: Window, scale: float, floors: NDArray[np.float64]
    ) -> Found:
        pixels = raster.read(window, scale)
        (candidates,), (all_scores,) = self.runtime(self._pad(pixels))
        if self.spec.architecture.head == "rcnn" and (
            (all_scores.max(1) >= self.spec.min_score).mean() > _CROWDED
        ):
            _log.warning(
                "%s: the tile at %d, %d used nearly all its %d proposals, so objects may be "
                "missing. Train with more (--set proposals=N) or a smaller tile.",
                *(raster.name or "The image", window.left, window.top, len(candidates)),
            )
        rows, labels = np.nonzero((all_scores >= floors) & (all_scores > 0))
        boxes, scores = canonical(candidates[rows]), all_scores[rows, labels].astype(np.float64)
        size = np.array(pixels.shape[1::-1])
        inside = np.flatnonzero(((boxes[:, :2] >= 0) & (boxes[:, :2] <= size)).all(1))
        kept = inside[nms(boxes[inside], scores[inside], self.spec.nms_iou, labels[inside])]
        boxes = from_corners(to_corners(boxes[kept]) * (window[2:] / size) + window[:2])
        cut = cut_by(window, raster.width, raster.height, boxes)
        return Found(boxes, scores[kept], labels[kept], cut)
