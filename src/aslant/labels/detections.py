"""The one type for an image's predictions and for its ground truth."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from aslant.drawing import draw, encode
from aslant.errors import AslantError
from aslant.geometry.boxes import (
    Flags,
    Floats,
    Ints,
    canonical,
    from_corners,
    signed_areas,
    to_corners,
)
from aslant.imagery.georeference import NOWHERE, WGS84, OnGround
from aslant.imagery.raster import Raster
from aslant.imagery.resampling import Pixels, exact_scale

_COLUMNS = ("corners", "labels", "scores", "difficult", "zones", "boxes")


def _frozen(column: Floats) -> Floats:
    column.flags.writeable = False
    return column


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
    raster: Raster | None = None  # the image itself, where it is at hand
    zones: NDArray[np.str_] | None = None  # (N,) the zone that each lies in, once looked up

    def __post_init__(self) -> None:
        for name, column in self._columns().items():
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
        raster: Raster | None = None,
    ) -> Detections:
        quads = np.array(corners, np.float64).reshape(-1, 4, 2)
        return cls(
            quads,
            np.array(labels, np.int64),
            np.ones(len(quads)) if scores is None else np.array(scores, np.float64),
            np.zeros(len(quads), bool) if difficult is None else np.array(difficult, bool),
            tuple(classes),
            image or (raster.name if raster else ""),
            raster,
        )

    @classmethod
    def from_boxes(
        cls, boxes: ArrayLike, labels: ArrayLike, classes: Sequence[str], **columns: Any
    ) -> Detections:
        """From `(N, 5)` boxes. The keywords are those of `from_corners`."""
        found = cls.from_corners(to_corners(boxes), labels, classes, **columns)
        found.__dict__["boxes"] = _frozen(canonical(boxes))  # no need to fit them to the corners
        return found

    @staticmethod
    def concatenate(parts: Sequence[Detections]) -> Detections:
        """The parts of one image, which share their classes, as one."""
        if len(parts) == 1:
            return parts[0]
        tables = [part._columns() for part in parts]
        shared = set(_COLUMNS).intersection(*tables)
        return parts[0]._with({k: np.concatenate([t[k] for t in tables]) for k in shared})

    def _columns(self) -> dict[str, Any]:
        return {name: x for name in _COLUMNS if (x := self.__dict__.get(name)) is not None}

    def _with(self, columns: dict[str, Any]) -> Detections:
        boxes = columns.pop("boxes", None)
        found = replace(self, **columns)
        if boxes is not None:
            found.__dict__["boxes"] = _frozen(boxes)
        return found

    @cached_property
    def boxes(self) -> Floats:
        """`(N, 5)` cx, cy, w, h, angle: the smallest rectangles around the corners."""
        return _frozen(from_corners(self.corners))

    @property
    def source(self) -> Raster:
        """The image, for whatever cannot do without it."""
        if self.raster is None:
            raise AslantError(
                f"There are labels for {self.image!r} but no image of that name. Put it beside "
                "the labels, name its folder with --images, or remove its labels."
            )
        return self.raster

    @property
    def on_ground(self) -> OnGround:
        """`lon`, `lat`, `length_m`, `width_m` and `bearing`; NaN where they are not known."""
        return self.raster.measure(self.boxes) if self.raster else NOWHERE.measure(self.boxes)

    @property
    def names(self) -> list[str]:
        """Each object's class name."""
        return [self.classes[label] for label in self.labels.tolist()]

    def __len__(self) -> int:
        return len(self.corners)

    def __getitem__(self, index: Any) -> Detections:
        rows = np.atleast_1d(np.arange(len(self))[index])
        return self._with({name: column[rows] for name, column in self._columns().items()})

    def relabel(self, classes: Sequence[str], renamed: Mapping[str, str]) -> Detections:
        """The same objects under other classes. One that is renamed to "" is dropped."""
        index = {name: i for i, name in enumerate(classes)} | {"": -1}
        labels = np.array([index[renamed.get(c, c)] for c in self.classes], np.int64)[self.labels]
        kept = self[labels >= 0]
        return replace(kept, labels=labels[labels >= 0], classes=tuple(classes))

    def attributes(self) -> dict[str, NDArray[Any]]:
        """The columns of a map layer."""
        _, _, length, width, bearing = self.on_ground
        columns = {
            "class": np.array(self.classes, object)[self.labels],
            "score": self.scores.round(6),
            "image": np.full(len(self), self.image, object),
            "length_m": length.round(3),
            "width_m": width.round(3),
            "bearing": bearing.round(2) % 180,
        }
        return columns if self.zones is None else {**columns, "zone": self.zones.astype(object)}

    def on_map(self, crs: str | None = None) -> Floats:
        """Corners `(N, 4, 2)`, anticlockwise on the map, in the image's CRS or in `crs`."""
        reference = self.raster.georeference if self.raster else NOWHERE
        if crs is not None and reference.crs is None:
            raise AslantError(
                f"{self.image or 'The array'} has no georeference, so its objects have no place "
                "on the Earth. Write CSV or, for such images alone, a GeoPackage."
            )
        corners = reference.to_map(self.corners, crs)
        if not np.isfinite(corners).all():
            raise AslantError(f"{self.image} lies outside the range of the CRS. Check its CRS.")
        return np.where((signed_areas(corners) < 0)[:, None, None], corners[:, ::-1], corners)

    @property
    def __geo_interface__(self) -> dict[str, Any]:
        """A GeoJSON feature collection, in longitude and latitude."""
        columns = {name: column.tolist() for name, column in self.attributes().items()}
        features = [
            {
                "type": "Feature",
                "geometry": {"type": "Polygon", "coordinates": [[*ring, ring[0]]]},
                "properties": {name: column[i] for name, column in columns.items()},
            }
            for i, ring in enumerate(self.on_map(WGS84).tolist())
        ]
        return {"type": "FeatureCollection", "features": features}

    def picture(self, longest_side: int = 4096) -> Pixels:
        """The image in RGB with the objects drawn, shrunk to fit if need be."""
        raster = self.source.for_people()
        scale = exact_scale(min(1, longest_side / max(raster.width, raster.height)))
        scores = [f" {s:.2f}" if s < 1 else "" for s in self.scores.tolist()]
        captions = list(map(str.__add__, self.names, scores, strict=True))
        return draw(raster.read(scale=scale), self.corners * scale, self.labels, captions)

    def _repr_png_(self) -> bytes | None:
        return encode(self.picture(1024), ".png") if self.raster else None

    def __repr__(self) -> str:
        return f"<Detections: {len(self)} objects in {self.image or 'an array'}>"
