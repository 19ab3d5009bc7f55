"""What a reader makes of a label file, before its images are found."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from aslant.errors import AslantError
from aslant.geometry.boxes import to_corners
from aslant.geometry.outlines import around
from aslant.imagery.raster import Raster
from aslant.labels.detections import Detections


class Box(NamedTuple):
    """An outline in the box convention. An image's are turned into corners all at once."""

    cx: float
    cy: float
    w: float
    h: float
    angle: float = 0

    @classmethod
    def between(cls, left: float, top: float, right: float, bottom: float, degrees: float) -> Self:
        """An upright rectangle, then turned clockwise about its centre."""
        centre = (left + right) / 2, (top + bottom) / 2
        return cls(*centre, right - left, bottom - top, math.radians(degrees))


@dataclass
class Entry:
    """One image's objects, in pixels."""

    file: Path  # that it comes from
    image: str  # a name or path as the file gives it, with or without a suffix
    # Each is `(P, 2)` points, the eight numbers of four corners, or a `Box`.
    outlines: list[Any] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    difficult: list[bool] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    classes: Sequence[str] = ()  # those that the file declares, used or not
    size: tuple[float, float] | None = None  # the image's width and height, as the file has them
    relative: bool = False  # the outlines are in shares of the image's size
    other_name: str = ""  # that the image may go by
    gsd: float | None = None
    split: str | None = None

    def add(self, outline: ArrayLike, name: str, difficult: bool = False, score: float = 1) -> None:
        self.outlines.append(outline)
        self.names.append(name)
        self.difficult.append(difficult)
        self.scores.append(score)

    def objects(
        self,
        classes: Sequence[str],
        name: str,
        raster: Raster | None,
        symmetric: Collection[str] = (),
    ) -> Detections:
        """Outlines of the classes in `symmetric` are boxed along their mirror axis."""
        index = {name: i for i, name in enumerate(classes)}
        size = 1, 1
        if self.relative and self.outlines:
            if raster is None:
                raise AslantError(
                    f"{self.file} has no image of its name. Add it, or remove the file."
                )
            size = raster.width, raster.height
        corners, alike = np.empty((len(self.outlines), 4, 2)), defaultdict(list)
        for i, outline in enumerate(self.outlines):
            alike[outline.size if isinstance(outline, np.ndarray) else len(outline)].append(i)
        for count, rows in alike.items():
            outlines = [self.outlines[i] for i in rows]
            if count == 8:
                corners[rows] = np.concatenate(outlines, axis=None).reshape(-1, 4, 2) * size
            elif count == len(Box._fields):
                corners[rows] = to_corners(outlines) * size
            else:
                pairs = zip(np.multiply(outlines, size), rows, strict=True)
                corners[rows] = [around(x, self.names[i] in symmetric) for x, i in pairs]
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
