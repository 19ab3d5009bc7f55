"""Objects as a GIS layer over one raster or many."""

import logging
import re
import shutil
import sqlite3
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

import numpy as np

from aslant.errors import AslantError, few
from aslant.files import replacing
from aslant.geometry.boxes import Floats
from aslant.imagery.georeference import WGS84, known_crs
from aslant.imagery.raster import Raster
from aslant.labels.dataset import image_stem
from aslant.labels.detections import Detections
from aslant.labels.entries import Entry
from aslant.labels.layers import Layer, text_of
from aslant.labels.rows import Place

_CLASS_FIELDS = ("class", "label", "class_name", "category", "type", "name")
_OTHER_FIELDS = {"id", "fid", "objectid", "score", "image", "difficult", "shape_leng", "shape_area"}
_FALSE = ("", "0", "false")
# For each format: its driver, its suffix, and the layer's options
_DRIVERS: dict[str, tuple[str, str, dict[str, str]]] = {
    "gpkg": ("GPKG", ".gpkg", {}),
    "fgb": ("FlatGeobuf", ".fgb", {}),
    "shp": ("ESRI Shapefile", ".shp", {"ENCODING": "UTF-8", "RESIZE": "YES"}),
    # Ten decimals of a degree are a hundredth of a millimetre.
    "geojson": ("GeoJSON", ".geojson", {"RFC7946": "YES", "COORDINATE_PRECISION": "10"}),
}
FORMATS = tuple(_DRIVERS)
_SHAPEFILE_PARTS = (".dbf", ".shx", ".prj", ".cpg", ".qix", ".sbn", ".sbx")
_ROWS_AT_ONCE = 20_000

_log = logging.getLogger(__name__)


def _outlines(layer: Layer, parts: Any, raster: Raster) -> Iterator[tuple[int, Floats]]:
    """The polygons that lie on a raster: each one's number, and its outline in pixels."""
    import shapely

    points, ring = shapely.get_coordinates(shapely.get_exterior_ring(parts), return_index=True)
    pixels, size = raster.to_pixels(points, layer.crs), (raster.width, raster.height)
    if len(pixels):
        starts = np.flatnonzero(np.diff(ring, prepend=-1))
        low, high = np.minimum.reduceat(pixels, starts), np.maximum.reduceat(pixels, starts)
        # A ring repeats its first point, which is left out.
        spans = np.column_stack([ring[starts], starts, np.append(starts[1:], len(ring)) - 1])
        for i, start, end in spans[((high > 0) & (low < size)).all(1)].tolist():
            yield i, pixels[start:end]


def read(layer: Layer, rasters: Sequence[Raster], class_field: str | None) -> list[Entry]:
    """An entry a raster. An object belongs to the one that it names, or else to all under it."""
    import shapely

    names = layer.field(class_field, _CLASS_FIELDS)
    if names is None and layer.fields.keys() - _OTHER_FIELDS:
        raise AslantError(
            f"Which field of {layer.path} is the class? Name one of {', '.join(layer.fields)} "
            "with --class-field."
        )
    count = len(layer.shapes)
    names = np.full(count, layer.path.stem) if names is None else names
    flags, scores, images = (
        list(map(text_of, layer.fields.get(key, [None] * count)))
        for key in ("difficult", "score", "image")
    )
    parts, indices = shapely.get_parts(layer.shapes, return_index=True)
    owned: dict[str, list[int]] = {}
    stems, feature = {name: image_stem(name) for name in set(images)}, indices.tolist()
    for part, i in enumerate(feature):
        owned.setdefault(stems[images[i]], []).append(part)
    found: list[dict[int, Floats]] = []
    for raster in rasters:
        layer.check_fits(raster)
        own = owned.pop(image_stem(raster.name), [])
        found.append({own[i]: outline for i, outline in _outlines(layer, parts[own], raster)})
    placed = {part for own in found for part in own}
    if placed and (others := [part for stem, own in owned.items() if stem for part in own]):
        _log.warning("%s: %d objects name other images, and are left out.", layer.path, len(others))
        placed.update(others)
    # The rest go by where they lie: a feature that was copied in a GIS keeps a stale name.
    if loose := sorted(set(range(len(parts))) - placed):
        tree = shapely.STRtree(parts[loose])
        for raster, outlines in zip(rasters, found, strict=True):
            near = [loose[i] for i in tree.query(layer.footprint(raster))]
            outlines |= {near[i]: x for i, x in _outlines(layer, parts[near], raster)}
    if lost := sorted(set(loose).difference(*found)):
        raise Place(layer.path, f"feature {feature[lost[0]] + 1}").error(
            f"it lies on none of the {len(rasters)} images, and {len(lost)} of {count} do "
            "not. Check the layer's CRS and --images, or delete them."
        )
    entries = [Entry(layer.path, str(raster.source)) for raster in rasters]
    for entry, outlines in zip(entries, found, strict=True):
        for part in sorted(outlines):
            i = feature[part]
            place, hard = Place(layer.path, f"feature {i + 1}"), flags[i].lower() not in _FALSE
            name, score = place.name(text_of(names[i])), place.numbers([scores[i] or 1])[0]
            entry.add(outlines[part], name, hard, score)
    return entries


def _batches(results: Iterable[Detections], crs: str | None, labels: bool) -> Iterator[Any]:
    """The CRS, and then tables of a useful size: at least one, even if it is empty."""
    waiting: list[dict[str, Any]] = []
    first, rows = None, 0
    for found in results:
        own = found.raster.georeference.crs if found.raster else None
        if first is None:
            first, crs = found, crs or own
            yield crs
        elif own and not crs:
            first.on_map(own)  # raises: the first has no place beside this one
        flags = {"difficult": found.difficult.astype(np.int32)} if labels else {}
        waiting.append({"corners": found.on_map(crs), **found.attributes(), **flags})
        rows += len(found)
        if rows >= _ROWS_AT_ONCE:
            yield {key: np.concatenate([part[key] for part in waiting]) for key in waiting[0]}
            waiting, rows = [], 0
    if first is None:
        yield from _batches([Detections.from_corners([], [], [])], None, labels)
    elif waiting:
        yield {key: np.concatenate([part[key] for part in waiting]) for key in waiting[0]}


def _stage(results: Iterable[Detections], path: Path, crs: str | None, labels: bool) -> int:
    """Append batch by batch to a GeoPackage, the one format that does so cheaply. Counts rows."""
    import pyogrio.raw
    import shapely

    batches = _batches(results, crs, labels)
    crs, rows = next(batches), 0
    for table in batches:
        shapes = shapely.to_wkb(shapely.polygons(table.pop("corners")))
        pyogrio.raw.write(
            path,
            shapes,
            list(table.values()),
            list(table),
            layer="objects",
            driver="GPKG",
            geometry_type="Polygon",
            crs=crs,
            append=path.exists(),
            dataset_options={"VERSION": "1.2"},  # which QGIS releases in use read without a warning
            layer_options={"SPATIAL_INDEX": "NO"},
        )
        rows += len(shapes)
    return rows


def _is_whole(path: Path, rows: int) -> bool:
    """GDAL does not report a write that fails as it closes a file."""
    import pyogrio.raw

    if path.suffix == ".geojson":  # which GDAL would parse in full
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - 8))
            return re.search(rb"\n\]\s*\}\s$", file.read().replace(b"\r", b"")) is not None
    if (
        path.suffix == ".gpkg"
        and not pyogrio.read_info(path)["capabilities"]["fast_spatial_filter"]
    ):
        return False
    last = pyogrio.raw.read(path, skip_features=rows - 1)[2] if rows else [b""]
    return len(last) == 1 and last[0] is not None


def _layer_name(path: Path) -> str:
    return re.sub(r"^(?=gpkg|sqlite_|\W)", "objects ", path.stem, flags=re.IGNORECASE)


def check_replaceable(path: Path, format: str) -> None:
    """Refuse an output that would take more than an earlier output with it."""
    if format == "shp" and path.suffix.lower() != ".shp":
        raise AslantError(f"A Shapefile's name must end in .shp, and {path} does not.")
    if (
        format == "shp"
        and path.with_suffix(".prj").exists()
        and not path.with_suffix(".dbf").exists()
    ):
        raise AslantError(f"{path} would replace another file's .prj. Give another name.")
    if Path(f"{path}-wal").exists():
        raise AslantError(f"{path} is open in another program. Close it, or give another name.")
    if format == "gpkg" and path.is_file():
        # Its contents table lists rasters too. A file that has none is no GeoPackage to lose.
        with suppress(sqlite3.Error), closing(sqlite3.connect(path)) as file:
            tables = {name for (name,) in file.execute("SELECT table_name FROM gpkg_contents")}
            if others := tables - {_layer_name(path)}:
                raise AslantError(
                    f"{path} holds {few(others)}, which would be lost. Give another name."
                )


def write(results: Iterable[Detections], path: Path, format: str, labels: bool = False) -> None:
    """In the first image's CRS, or for GeoJSON in longitude and latitude."""
    import pyogrio.errors
    import pyogrio.raw

    driver, suffix, options = _DRIVERS[format]
    check_replaceable(path, format)
    with ExitStack() as stack:
        draft = stack.enter_context(replacing(path))
        # pyogrio takes whatever comes before a "!" for an archive.
        beside = () if "!" in str(path) else (".draft", f".{path.name}.", path.parent)
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(*beside)))
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", "'crs' was not provided")
        staged, made = scratch / "staged.gpkg", scratch / f"made{suffix}"
        try:
            rows = _stage(results, staged, WGS84 if format == "geojson" else None, labels)
            with pyogrio.raw.open_arrow(staged, use_pyarrow=False) as (meta, stream):
                crs = meta["crs"] if known_crs(meta["crs"]) else None
                pyogrio.raw.write_arrow(
                    stream,
                    made,
                    layer=_layer_name(path),
                    driver=driver,
                    geometry_name=meta["geometry_name"],
                    geometry_type="Polygon",
                    crs=crs,
                    dataset_options={"VERSION": "1.2"} if format == "gpkg" else None,
                    layer_options=options,
                )
            if format == "shp":
                (made,) = scratch.glob("*.shp")
            whole = _is_whole(made, rows)
        except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
            raise OSError(f"Cannot write {path}: {error}") from None
        if not whole:
            raise OSError(f"Cannot write all of {path}. Is the disk full?")
        if format == "shp":  # several files, so its others go first and the .shp last
            path.unlink(missing_ok=True)  # or a kill would leave its shapes with the new fields
            for part in _SHAPEFILE_PARTS:
                if made.with_suffix(part).exists():
                    shutil.move(made.with_suffix(part), path.with_suffix(part))
                else:
                    path.with_suffix(part).unlink(missing_ok=True)
        shutil.move(made, draft)
