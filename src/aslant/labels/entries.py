"""What a reader makes of a label file, before its images are found."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from aslant.errors import AslantError
from aslant.geometry.boxes import around
from aslant.imagery.raster import Raster
from aslant.labels.detections import Detections


@dataclass
class Entry:
    """One image's objects, in pixels."""

    file: Path  # that it comes from
    image: str  # a name or path as the file gives it, with or without a suffix
    corners: list[ArrayLike] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    difficult: list[bool] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    classes: Sequence[str] = ()  # those that the file declares, used or not
    size: tuple[float, float] | None = None  # the image's width and height, as the file has them
    relative: bool = False  # the outlines are in shares of the image's size, and of any length
    other_name: str = ""  # that the image may go by
    gsd: float | None = None
    split: str | None = None

    def add(self, corners: ArrayLike, name: str, difficult: bool = False, score: float = 1) -> None:
        self.corners.append(corners)
        self.names.append(name)
        self.difficult.append(difficult)
        self.scores.append(score)

    def objects(self, classes: Sequence[str], name: str, raster: Raster | None) -> Detections:
        index = {name: i for i, name in enumerate(classes)}
        corners: Any = self.corners
        if self.relative and corners:
            if raster is None:
                raise AslantError(
                    f"{self.file} has no image of its name. Add it, or remove the file."
                )
            corners = [around(np.multiply(x, (raster.width, raster.height))) for x in corners]
        return Detections.from_corners(
            corners,
            [index[name] for name in self.names],
            classes,
            scores=self.scores,
            difficult=self.difficult,
            image=name,
            raster=raster,
        )


def classes_of(entries: Sequence[Entry]) -> tuple[str, ...]:
    """The declared classes in their own order, and then the others in name order."""
    declared = dict.fromkeys(
        c for own in dict.fromkeys(tuple(e.classes) for e in entries) for c in own
    )
    return (*declared, *sorted({name for e in entries for name in e.names} - declared.keys()))
