"""Georeferenced files for tests."""

import json

import numpy as np
import pyogrio.raw
import rasterio
import shapely

UTM = "EPSG:32631"
NORTH_UP = rasterio.Affine(0.5, 0, 500_000, 0, -0.5, 5_000_000)  # on the zone's central meridian


def geotiff(path, pixels, **options):
    height, width, count = pixels.shape
    options = {"driver": "GTiff", "crs": UTM, "transform": NORTH_UP} | options
    size = {"width": width, "height": height, "count": count, "dtype": pixels.dtype}
    with rasterio.open(path, "w", **size, **options) as file:
        file.write(pixels.transpose(2, 0, 1))
    return path


def on_map(left, top, right, bottom):
    """A rectangle of pixels of a `NORTH_UP` image, in UTM."""
    return shapely.box(500_000 + left / 2, 5e6 - bottom / 2, 500_000 + right / 2, 5e6 - top / 2)


def save_layer(path, shapes, crs=UTM, layer=None, **fields):
    columns = [np.array(column, object) for column in fields.values()]
    options = {"crs": crs, "geometry_type": "Unknown", "layer": layer}
    pyogrio.raw.write(path, shapely.to_wkb(shapes), columns, list(fields), **options)
    return path


def load_layer(path):
    """The CRS, shapes and fields of a layer, as GDAL reads them."""
    meta, _, shapes, columns = pyogrio.raw.read(path)
    return meta["crs"], shapely.from_wkb(shapes), dict(zip(meta["fields"], columns, strict=True))


def save_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))
    return path
