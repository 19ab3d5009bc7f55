"""From pixels to the map and back, and true sizes on the ground. All of it in float64."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from aslant.errors import AslantError
from aslant.files import read_text
from aslant.geometry.boxes import Floats, to_corners, transform

WGS84 = "EPSG:4326"


class OnGround(NamedTuple):
    """Columns for boxes; NaN where they cannot be known."""

    lon: Floats
    lat: Floats
    length_m: Floats
    width_m: Floats
    bearing: Floats  # of the long axis: degrees clockwise from true north, 0 to 180


@lru_cache(maxsize=64)
def _transformer(source: str, target: str) -> Any:
    import pyproj

    try:
        return pyproj.Transformer.from_crs(source, target, always_xy=True)
    except pyproj.exceptions.ProjError as error:
        raise AslantError(f"Cannot convert from the CRS {source[:60]}: {error}") from None


def reproject(points: Floats, source: str | None, target: str | None) -> Floats:
    """`(..., 2)` x, y or longitude, latitude. Where either CRS is unknown they stay as they are."""
    if source is None or target is None or source == target or not points.size:
        return points
    x, y = _transformer(source, target).transform(*points.reshape(-1, 2).T.copy())
    return np.column_stack([x, y]).reshape(points.shape)


@lru_cache(maxsize=64)
def full_turn(crs: str | None) -> float:
    """How much longitude goes once around the Earth; 0 for a CRS that is not in angles."""
    if crs is None or not (parsed := _transformer(crs, crs).source_crs).is_geographic:
        return 0
    return round(2 * np.pi / float(parsed.axis_info[0].unit_conversion_factor), 6)


def unwrapped(points: Floats, centre: Floats, crs: str | None) -> Floats:
    """The same places, with any longitudes within half a turn of the centre's."""
    if not (turn := full_turn(crs)):
        return points
    turns = np.nan_to_num(np.round((points[..., :1] - centre[0]) / turn), posinf=0, neginf=0)
    return np.asarray(points - turns * [turn, 0])


def repeats(crs: str | None) -> Floats:
    """`(N, 2)` moves that lead to the same place, since 181 degrees east is 179 west too."""
    return np.unique(np.outer([-1, 0, 1], [full_turn(crs), 0]), axis=0)


def known_crs(crs: str | None) -> str | None:
    """None for the placeholders that formats write in place of a CRS."""
    return None if not crs or crs.startswith(("LOCAL_CS", "ENGCRS")) else crs


def _read_prj(path: Path) -> str | None:
    from rasterio.crs import CRS

    try:
        return known_crs(CRS.from_wkt(read_text(path).strip()).to_string())
    except ValueError:
        raise AslantError(
            f"{path} is not a CRS in WKT. Write it anew, as gdalsrsinfo does."
        ) from None


@dataclass(frozen=True, eq=False)
class Georeference:
    """Pixels pass `matrix`, and then `model` if there is one, to give coordinates in `crs`.

    An image with no georeference lies where a GIS shows it: at (x, -y), with no CRS.
    """

    matrix: Floats
    crs: str | None = None
    model: Any = None  # ground control points or RPCs

    @staticmethod
    def of(file: Any, upright_to_stored: Floats) -> Georeference:
        """That of a rasterio data set."""
        crs = known_crs(file.crs and file.crs.to_string())
        if not file.transform.is_identity:
            projection = Path(file.name).with_suffix(".prj")
            if crs is None and projection.is_file():  # the companion of a world file
                crs = _read_prj(projection)
            stored_to_map = np.reshape(file.transform, (3, 3))[:2]
            return Georeference(stored_to_map @ np.vstack([upright_to_stored, [0, 0, 1]]), crs)
        points, points_crs = file.gcps
        if len(points) >= 3:
            crs = known_crs(points_crs and points_crs.to_string())
            if crs and points_crs.is_geographic and np.ptp([point.x for point in points]) > 180:
                for point in points:  # across the antimeridian
                    point.x %= 360
            return Georeference(upright_to_stored, crs, points)
        return Georeference(upright_to_stored, WGS84, file.rpcs) if file.rpcs else NOWHERE

    def checked(self, name: str, frame: tuple[int, int, int, int]) -> Georeference:
        """Itself, if it puts the middle of an image somewhere on the Earth."""
        try:
            _, latitude = self.to_map(np.divide(frame[2:], 2), self.crs and WGS84)
            problem = (
                f"it gives latitude {latitude:g}" if self.crs and not abs(latitude) <= 90 else ""
            )
        except Exception as error:  # GDAL's own errors have no public class
            problem = str(error)
        if problem:
            raise AslantError(f"The georeference of {name} cannot be used: {problem}. Mend it.")
        return self

    def _through_model(self, points: Floats, forward: bool) -> Floats:
        from rasterio.transform import GCPTransformer, RPCTransformer

        first, second = points.reshape(-1, 2).T
        by_points = isinstance(self.model, list)
        # With no elevation model, the height for which the RPCs were made is the best guess.
        height = np.full(len(first), 0.0 if by_points else self.model.height_off)
        options = {} if by_points else {"RPC_PIXEL_ERROR_THRESHOLD": 1e-4}
        with (GCPTransformer if by_points else RPCTransformer)(self.model, **options) as model:
            if forward:
                result = model.xy(second, first, height, offset="ul")
            else:
                result = model.rowcol(first, second, height, op=np.positive)[::-1]
        return np.column_stack(result).reshape(points.shape)

    def to_map(self, pixels: Floats, crs: str | None = None) -> Floats:
        """Pixels `(..., 2)` in the image's own CRS, or in another."""
        points = transform(pixels, self.matrix)
        if self.model is not None and points.size:
            points = self._through_model(points, forward=True)
        return reproject(points, self.crs, crs)

    def to_pixels(self, points: Floats) -> Floats:
        if self.model is not None and points.size:
            points = self._through_model(points, forward=False)
        points = np.where(np.isinf(points), np.nan, points)  # beyond the range of the CRS
        return (points - self.matrix[:, 2]) @ np.linalg.inv(self.matrix[:, :2]).T

    def measure(self, boxes: Floats) -> OnGround:
        """Sizes along the ellipsoid, between the midpoints of each box's opposite sides."""
        if self.crs is None or not len(boxes):
            return OnGround(*np.full((5, len(boxes)), np.nan))
        import pyproj

        corners = to_corners(boxes)
        sides = (corners + np.roll(corners, -1, axis=1)) / 2
        points = self.to_map(np.concatenate([boxes[:, None, :2], sides], axis=1), WGS84)
        centre, top, right, bottom, left = points.transpose(1, 2, 0)
        earth = pyproj.Geod(ellps="WGS84")
        (along, _, w), (across, _, h) = earth.inv(*left, *right), earth.inv(*top, *bottom)
        # Pixels that are not square can make the shorter side in pixels the longer on the ground.
        bearing = np.where(w >= h, along, across) % 180
        return OnGround(centre[0], centre[1], np.maximum(w, h), np.minimum(w, h), bearing)


NOWHERE = Georeference(np.array([[1.0, 0, 0], [0, -1, 0]]))
