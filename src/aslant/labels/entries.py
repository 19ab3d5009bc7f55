"""What a reader makes of a label file, before its images are found."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from aslant.errors import AslantError
from aslant.geometry.outlines import around
from aslant.imagery.raster import Raster
from aslant.labels.detections import Detections


@dataclass
class Entry:
    """One image's objects, in pixels."""

    file: Path  # that it comes from
    image: str  # a name or path as the file gives it, with or without a suffix
    outlines: list[Any] = field(default_factory=list)  # `(P, 2)` points, or eight numbers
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
        corners = self.outlines
        if self.relative and corners:
            if raster is None:
                raise AslantError(
                    f"{self.file} has no image of its name. Add it, or remove the file."
                )
            corners = [np.multiply(x, (raster.width, raster.height)) for x in corners]
        pairs = zip(corners, self.names, strict=True)
        corners = [x if np.size(x) == 8 else around(x, own in symmetric) for x, own in pairs]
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
