"""Which zone each object lies in, and the counts for each zone and class."""

import csv
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from aslant.errors import AslantError
from aslant.files import PathLike
from aslant.imagery.georeference import repeats
from aslant.labels.detections import Detections
from aslant.labels.layers import read_polygons, text_of
from aslant.labels.table import as_text

_NAME_FIELDS = ("name", "zone", "label", "id")

_log = logging.getLogger(__name__)


class Zones:
    """A polygon layer. An object is in every zone that its centre is in."""

    def __init__(self, path: PathLike, field: str | None = None) -> None:
        import shapely

        self.layer = layer = read_polygons(path)
        if not len(layer.shapes):
            raise AslantError(f"{path} has no zones.")
        texts = tuple(name for name, column in layer.fields.items() if column.dtype == object)
        column = layer.field(field, _NAME_FIELDS + texts)
        names = [""] * len(layer.shapes) if column is None else map(text_of, column)
        self.names = [name or f"zone {i}" for i, name in enumerate(names, 1)]
        self._tree = shapely.STRtree(shapely.make_valid(layer.shapes))
        self.counts: Counter[tuple[str, str]] = Counter()

    def assign(self, found: Detections, least: float = 0) -> Detections:
        """The same objects with their `zones`. Those that score `least` are added to `counts`."""
        import shapely

        self.layer.check_fits(found.source)
        centres = found.source.georeference.to_map(found.corners.mean(1), self.layer.crs)
        copies = (shapely.points(centres + move) for move in repeats(self.layer.crs))
        rows, zones = np.hstack([self._tree.query(points, "intersects") for points in copies])
        held: list[dict[str, None]] = [{} for _ in range(len(found))]
        for row, zone in sorted(zip(rows.tolist(), zones.tolist(), strict=True)):
            held[row][self.names[zone]] = None
        for name, own, score in zip(found.names, held, found.scores, strict=True):
            self.counts.update((zone, name) for zone in own or [""] if score >= least)
        return replace(found, zones=np.array(["; ".join(own) for own in held], str))

    def write_counts(self, classes: Sequence[str], path: Path) -> None:
        """A row for each zone and class. The zone with no name is what lies outside them all."""
        if self.counts and not any(zone for zone, _ in self.counts):
            _log.warning("No object lies in any zone of %s. Check its CRS.", self.layer.path)
        with path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["zone", "class", "count"])
            writer.writerows(
                [as_text(zone), as_text(name), self.counts[zone, name]]
                for zone in dict.fromkeys([*self.names, ""])
                for name in classes
            )
