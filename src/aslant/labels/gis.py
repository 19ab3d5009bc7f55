"""Objects as a GIS layer over one raster or many."""

import tempfile
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from aslant.errors import AslantError
from aslant.files import replacing
from aslant.geometry.boxes import around
from aslant.imagery.georeference import WGS84, known_crs
from aslant.imagery.raster import Raster
from aslant.labels.dataset import image_stem
from aslant.labels.detections import Detections
from aslant.labels.entries import Entry
from aslant.labels.layers import Layer, text_of
from aslant.labels.rows import Place

_CLASS_FIELDS = ("class", "label", "class_name", "category", "type", "name")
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


def read(layer: Layer, rasters: Sequence[Raster], class_field: str | None) -> list[Entry]:
    """An entry a raster. An object belongs to the one that it names, else to all under it."""
    import shapely

    names = layer.field(class_field, _CLASS_FIELDS)
    if names is None and any(column.dtype == object for column in layer.fields.values()):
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
    stems = {image_stem(raster.name) for raster in rasters}
    owners = [stem if (stem := image_stem(name)) in stems else None for name in images]
    parts, feature = shapely.get_parts(layer.shapes, return_index=True)
    tree, placed, entries = shapely.STRtree(parts), np.zeros(count, bool), []
    owned: dict[str | None, list[int]] = {}
    for part, i in enumerate(feature.tolist()):
        owned.setdefault(owners[i], []).append(part)
    for raster in rasters:
        layer.check_fits(raster)
        entry, size = Entry(layer.path, str(raster.source)), (raster.width, raster.height)
        near = tree.query(layer.footprint(raster)).tolist() if None in owned else []
        near = [part for part in near if owners[feature[part]] is None]
        near = sorted(near + owned.get(image_stem(raster.name), []))
        points, ring = shapely.get_coordinates(
            shapely.get_exterior_ring(parts[near]), return_index=True
        )
        pixels = raster.georeference.to_pixels(points, layer.crs)
        outlines = np.split(pixels, np.flatnonzero(np.diff(ring)) + 1) if near else []
        for i, outline in zip(feature[near], outlines, strict=True):
            if owners[i] or ((outline.max(0) > 0) & (outline.min(0) < size)).all():
                place = Place(layer.path, f"feature {i + 1}")
                name, score = place.name(text_of(names[i])), place.numbers([scores[i] or 1])[0]
                entry.add(around(outline), name, flags[i].lower() not in ("", "0", "false"), score)
                placed[i] = True
        entries.append(entry)
    if not placed.all():
        raise Place(layer.path, f"feature {placed.argmin() + 1}").error(
            f"it lies on none of the {len(rasters)} images, and {(~placed).sum()} of {count} do "
            "not. Check the layer's CRS and --images, or delete them."
        )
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


def _stage(results: Iterable[Detections], path: Path, crs: str | None, labels: bool) -> None:
    """Append batch by batch to a GeoPackage, which is the one format that does so cheaply."""
    import pyogrio.raw
    import shapely

    batches = _batches(results, crs, labels)
    crs = next(batches)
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


def write(results: Iterable[Detections], path: Path, format: str, labels: bool = False) -> None:
    """In the first image's CRS, or for GeoJSON in longitude and latitude."""
    import pyogrio.errors
    import pyogrio.raw

    driver, suffix, options = _DRIVERS[format]
    if format == "shp" and path.suffix.lower() != suffix:
        raise AslantError(f"A Shapefile's name must end in .shp, and {path} does not.")
    if Path(f"{path}-wal").exists():
        raise AslantError(f"{path} is open in another program. Close it, or give another name.")
    with ExitStack() as stack:
        draft = stack.enter_context(replacing(path))
        scratch = Path(
            stack.enter_context(
                tempfile.TemporaryDirectory(".draft", f".{path.name}.", path.parent)
            )
        )
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", "'crs' was not provided")
        staged, made = scratch / "staged.gpkg", scratch / f"made{suffix}"
        try:
            _stage(results, staged, WGS84 if format == "geojson" else None, labels)
            with pyogrio.raw.open_arrow(staged, use_pyarrow=False) as (meta, stream):
                crs = meta["crs"] if known_crs(meta["crs"]) else None
                pyogrio.raw.write_arrow(
                    stream,
                    made,
                    layer=path.stem.replace("gpkg", "layer", path.stem.startswith("gpkg")),
                    driver=driver,
                    geometry_name=meta["geometry_name"],
                    geometry_type="Polygon",
                    crs=crs,
                    dataset_options={"VERSION": "1.2"} if format == "gpkg" else None,
                    layer_options=options,
                )
        except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
            raise OSError(f"Cannot write {path}: {error}") from None
        if format == "shp":  # several files, so its others go first and the .shp last
            (made,) = scratch.glob("*.shp")
            for part in _SHAPEFILE_PARTS:
                if made.with_suffix(part).exists():
                    made.with_suffix(part).replace(path.with_suffix(part))
                else:
                    path.with_suffix(part).unlink(missing_ok=True)
        made.replace(draft)
