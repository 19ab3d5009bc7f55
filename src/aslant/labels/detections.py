"""The one type for an image's predictions and for its ground truth."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from aslant.errors import AslantError
from aslant.geometry.boxes import Flags, Floats, Ints, from_corners, to_corners

_COLUMNS = ("corners", "labels", "scores", "difficult")


@dataclass(frozen=True, eq=False)
class Detections:
    """Read-only columns that slice like an array: `found[found.scores > 0.5]`.

    Build one with `from_boxes` or `from_corners`.
    """

    corners: Floats  # (N, 4, 2) pixels; labelled quadrilaterals stay as they were drawn
    labels: Ints  # (N,) indices into `classes`
    scores: Floats  # (N,); 1 for ground truth
    difficult: Flags  # (N,); scoring neither asks for these nor counts a hit on one
    classes: tuple[str, ...]
    image: str = ""  # the image's file name, or its stem where a label file gives no more

    def __post_init__(self) -> None:
        for name in _COLUMNS:
            column = getattr(self, name)
            if len(column) != len(self):
                raise AslantError(f"There are {len(self)} boxes but {len(column)} {name}.")
            column.flags.writeable = False
        if len(self) and not 0 <= self.labels.min() <= self.labels.max() < len(self.classes):
            raise AslantError(f"Labels must be indices into the {len(self.classes)} classes.")

    @classmethod
    def from_corners(
        cls,
        corners: ArrayLike,
        labels: ArrayLike,
        classes: Sequence[str],
        *,
        scores: ArrayLike | None = None,
        difficult: ArrayLike | None = None,
        image: str = "",
    ) -> "Detections":
        quads = np.array(corners, np.float64).reshape(-1, 4, 2)
        return cls(
            quads,
            np.array(labels, np.int64),
            np.ones(len(quads)) if scores is None else np.array(scores, np.float64),
            np.zeros(len(quads), bool) if difficult is None else np.array(difficult, bool),
            tuple(classes),
            image,
        )

    @classmethod
    def from_boxes(
        cls, boxes: ArrayLike, labels: ArrayLike, classes: Sequence[str], **columns: Any
    ) -> "Detections":
        """From `(N, 5)` boxes. The keywords are those of `from_corners`."""
        return cls.from_corners(to_corners(boxes), labels, classes, **columns)

    @cached_property
    def boxes(self) -> Floats:
        """`(N, 5)` cx, cy, w, h, angle: the smallest rectangles around the corners."""
        boxes = from_corners(self.corners)
        boxes.flags.writeable = False
        return boxes

    @property
    def names(self) -> list[str]:
        """Each object's class name."""
        return [self.classes[label] for label in self.labels.tolist()]

    def __len__(self) -> int:
        return len(self.corners)

    def __getitem__(self, index: Any) -> "Detections":
        rows = np.atleast_1d(np.arange(len(self))[index])
        return replace(self, **{name: getattr(self, name)[rows] for name in _COLUMNS})

    def __repr__(self) -> str:
        return f"<Detections: {len(self)} objects in {self.image or 'an array'}>"
