"""Reading GIS layers: GeoPackage, GeoJSON, Shapefile and FlatGeobuf."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec import Raw, Struct
from numpy.typing import NDArray

from aslant.errors import AslantError, unknown
from aslant.files import PathLike, check_size, check_text
from aslant.imagery.georeference import known_crs, repeats, unwrapped
from aslant.imagery.raster import Raster
from aslant.labels.rows import Place
from aslant.markup import read_json

# How each kind starts. GDAL goes by content, and some of its other formats can name a server.
_STARTS = {
    ".gpkg": rb"SQLite",
    ".shp": rb"\0\0\x27\n",
    ".fgb": rb"fgb",
    ".geojson": rb"(\xef\xbb\xbf)?\s*\{",
    ".json": rb"(\xef\xbb\xbf)?\s*\{",
}
_POLYGONS = 3, 6  # Shapely's numbers for one and for several
SUFFIXES = (".gpkg", ".shp", ".fgb", ".geojson")


class _Features(Struct):
    features: list[Raw] = []


class Layer(NamedTuple):
    path: Path
    name: str | None
    shapes: NDArray[Any]  # Shapely polygons
    fields: dict[str, NDArray[Any]]  # by name in lower case
    crs: str | None

    def field(self, given: str | None, usual: tuple[str, ...]) -> NDArray[Any] | None:
        """The field that was asked for, or else the first of the usual ones that is there."""
        if given and given.lower() not in self.fields:
            raise unknown(f"field of {self.path}:", given, self.fields)
        names = (given.lower(),) if given else usual
        return next((self.fields[name] for name in names if name in self.fields), None)

    def check_fits(self, raster: Raster) -> None:
        if self.crs and not raster.georeference.crs:
            raise AslantError(
                f"{self.path} has a CRS and {raster.name or 'the array'} has none, so one cannot "
                "be laid on the other. Georeference the image."
            )

    def in_pixels(self, raster: Raster) -> Any:
        """All the polygons as one shape in an image's pixels, cut to a little beyond its edge."""
        import shapely

        self.check_fits(raster)
        # Cut first, since far from the image its CRS may not hold. Lines bend between CRSs.
        parts = shapely.intersection(shapely.make_valid(self.shapes), self.footprint(raster))
        near = shapely.union_all(parts[shapely.area(parts) > 0])
        if near.is_empty:
            return near
        near = shapely.segmentize(near, near.length / 200)
        area = shapely.transform(near, lambda points: raster.to_pixels(points, self.crs))
        frame = shapely.box(0, 0, raster.width, raster.height)
        return shapely.intersection(shapely.make_valid(area), frame)

    def footprint(self, raster: Raster) -> Any:
        """An image's outline in this layer's CRS, with a margin."""
        import shapely

        frame = shapely.box(0, 0, raster.width, raster.height)
        margin = shapely.segmentize(frame.buffer(frame.length / 100), frame.length / 100)
        points = np.vstack([raster.middle, shapely.get_coordinates(margin)])
        points = raster.georeference.to_map(points, self.crs)
        if self.crs != raster.georeference.crs:  # in its own, even the whole Earth is unbroken
            points = unwrapped(points, points[0], self.crs)
        copies = points[np.isfinite(points).all(1)] + repeats(self.crs)[:, None]
        return shapely.union_all([shapely.MultiPoint(x).convex_hull for x in copies])


def _checked(path: Path) -> str:
    (check_text if path.suffix.lower().endswith("json") else check_size)(path)
    if (start := _STARTS.get(path.suffix.lower())) is None:
        raise AslantError(f"{path} is not a layer. Give one of {', '.join(SUFFIXES)}.")
    with path.open("rb") as file:
        if not re.match(start, file.read(256)):
            raise AslantError(f"{path} is damaged, or is not the {path.suffix} file that it says.")
    if path.suffix.lower().endswith("json") and re.search(
        rb'"type"\s*:\s*"(link|url)"', path.read_bytes(), re.IGNORECASE
    ):
        raise AslantError(f"{path} links to its CRS on a server. Save it with an EPSG code.")
    return f"GeoJSON:{path.absolute()}" if path.suffix.lower().endswith("json") else str(path)


@contextmanager
def _reading(path: Path) -> Iterator[str]:
    """What to give GDAL for a file. Whatever goes wrong meanwhile is an error that names it."""
    source = _checked(path)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # GDAL's remarks on what it mends, such as open rings
            yield source
    except UnicodeDecodeError:
        raise AslantError(f"{path} holds text that is not UTF-8. Save it as UTF-8.") from None
    except (RuntimeError, ValueError) as error:
        raise AslantError(f"Cannot read {path} as a layer: {error}") from None


def layer_names(path: Path) -> list[str]:
    """The layers that have shapes."""
    import pyogrio

    with _reading(path) as source:
        return [name for name, kind in pyogrio.list_layers(source) if kind]


def read_polygons(path: PathLike, name: str | None = None) -> Layer:
    import pyogrio.raw
    import shapely

    path = Path(path)
    if name is None and len(names := layer_names(path)) != 1:
        raise AslantError(f"{path} has {len(names)} layers. Save the one that is meant on its own.")
    with _reading(path) as source:
        meta, _, packed, columns = pyogrio.raw.read(source, layer=name, force_2d=True)
    if path.suffix.lower().endswith("json") and len(read_json(path, _Features).features) > len(
        packed
    ):
        raise AslantError(f'{path} has features that lack "type": "Feature". Add it to each.')
    shapes = shapely.from_wkb(packed, on_invalid="fix")
    if len(
        wrong := np.flatnonzero(
            ~np.isin(shapely.get_type_id(shapes), _POLYGONS) | shapely.is_empty(shapes)
        )
    ):
        raise Place(path, f"feature {wrong[0] + 1}").error("not a polygon. Redraw or delete it.")
    crs = known_crs(meta["crs"])
    if crs and "Undefined" in crs[:30]:  # GeoPackage's placeholders
        crs = None
    if crs == "EPSG:4326" and (np.abs(shapely.bounds(shapes)[:, 1::2]) > 90).any():
        raise AslantError(
            f"{path} is in longitude and latitude by its CRS, but not by its numbers. "
            "Set its true CRS."
        )
    return Layer(
        path, name, shapes, dict(zip(map(str.lower, meta["fields"]), columns, strict=True)), crs
    )


def text_of(value: Any) -> str:
    """A field's value as a name. Whole numbers come as floats where some are missing."""
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else f"{value:.15g}"
    return "" if value is None else str(value).strip()
