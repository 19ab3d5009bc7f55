"""From pixels to the ground, and map layers."""

import json
import shutil

import numpy as np
import pyproj
import pytest
import shapely
from maps import UTM, geotiff, load_layer, on_map, save_layer
from rasterio import Affine
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC

import aslant
from aslant import AslantError, Detections
from aslant.imagery.raster import Raster
from aslant.inference.overlapping import merge_scenes
from aslant.labels import gis
from aslant.labels.layers import read_polygons
from aslant.labels.zones import Zones

PIXELS = np.zeros((200, 200, 3), np.uint8)


def found_in(path, boxes=((100, 100, 80, 20, -np.pi / 6),), **options):
    raster = Raster(geotiff(path, PIXELS, **options))
    return Detections.from_boxes(boxes, [0] * len(boxes), ["bâteau"], raster=raster)


def test_a_skewed_transform(tmp_path):
    found = found_in(tmp_path / "a.tif", transform=Affine(20, 5, 1000, -5, -20, 2000))
    reference = found.source.georeference
    assert reference.to_map(np.array([2.0, 1])).tolist() == [1045, 1970]
    assert reference.to_pixels(np.array([1045.0, 1970])) == pytest.approx([2, 1])


DEGREE_EAST, DEGREE_NORTH = 55_800, 111_412  # metres, at 60 degrees north


@pytest.mark.parametrize(
    ("crs", "transform", "length", "bearing"),
    [
        (UTM, Affine(0.5, 0, 5e5, 0, -0.5, 5e6), 40 / 0.9996, 60),
        (UTM, Affine(0.5, 0, 5e5, 0, 0.5, 5e6), 40 / 0.9996, 120),
        (UTM, Affine(1, 0, 5e5, 0, -(3**0.5), 5e6), 40 * 6**0.5 / 0.9996, 45),
        # 200 km east of the meridian at 60.0 N, grid north is 3.1 degrees east of true north.
        (UTM, Affine(0.5, 0, 7e5, 0, -0.5, 6_657_000), 40, 63.1),
        ("EPSG:4326", Affine(1 / DEGREE_EAST, 0, 10, 0, -1 / DEGREE_NORTH, 60), 80, 60),
        ("EPSG:2263", Affine(1, 0, 984_250, 0, -1, 200_000), 80 * 0.3048, 60),
        ("EPSG:3857", Affine(1, 0, 0, 0, -1, 8_399_738), 40.08, 60),
    ],
    ids=["plain", "south-up", "non-square", "convergence", "degrees", "feet", "web mercator"],
)
def test_lengths_are_true_metres_and_bearings_from_true_north(
    tmp_path, crs, transform, length, bearing
):
    found = found_in(tmp_path / "a.tif", crs=crs, transform=transform)
    assert found.on_ground.length_m[0] == pytest.approx(length, rel=1e-3)
    assert found.on_ground.bearing[0] == pytest.approx(bearing, abs=0.1)
    assert shapely.geometry.shape(
        found.__geo_interface__["features"][0]["geometry"]
    ).exterior.is_ccw


def test_ground_control_points(tmp_path):
    points = [
        GroundControlPoint(y, x, 5e5 + x / 2, 5e6 - y / 2) for x in (0, 200) for y in (0, 200)
    ]
    found, plain = (
        found_in(tmp_path / "a.tif", transform=None, gcps=points),
        found_in(tmp_path / "b.tif"),
    )
    np.testing.assert_allclose(found.on_map(), plain.on_map(), atol=1e-3, rtol=0)
    back = found.source.georeference.to_pixels(plain.source.georeference.to_map(plain.corners))
    np.testing.assert_allclose(back, plain.corners, atol=1e-3)


def test_rpcs(tmp_path):
    one, lon, lat = np.eye(20)[:3].tolist()
    rpcs = RPC(
        *(0, 100, 60, 0.001, one, np.negative(lat).tolist(), 99.5, 100),
        *(10, 0.002, one, lon, 99.5, 100),
    )
    found = found_in(
        tmp_path / "a.tif", [[150, 50, 80, 20, 0]], crs=None, transform=None, rpcs=rpcs
    )
    assert np.ravel(found.on_ground[:2]) == pytest.approx([10.001, 60.0005], abs=1e-7)
    assert found.on_ground.length_m[0] == pytest.approx(80 * 2e-5 * DEGREE_EAST, rel=1e-3)


@pytest.mark.parametrize("suffix", [".gpkg", ".fgb", ".shp", ".geojson"])
def test_layers_in_batches_and_empty(tmp_path, suffix, monkeypatch):
    monkeypatch.setattr(gis, "_ROWS_AT_ONCE", 2)
    found, out = found_in(tmp_path / "é.tif"), tmp_path / "out" / f"my ships{suffix}"
    aslant.write([found[:0], *[found] * 5], out)
    crs, shapes, fields = load_layer(out)
    assert (crs, len(shapes)) == ("EPSG:4326" if suffix == ".geojson" else UTM, 5)
    centre = pyproj.Transformer.from_crs(crs, UTM, always_xy=True).transform(
        *shapes[0].centroid.coords[0]
    )
    assert centre == pytest.approx((500_050, 4_999_950), abs=1e-3)
    assert [column[0] for column in fields.values()] == ["bâteau", 1, "é.tif", 40.016, 10.004, 60]
    aslant.write(found[:0], out)
    assert len(load_layer(out)[1]) == 0
    assert not list(out.parent.glob(".*"))


def test_geojson_follows_rfc_7946_across_the_antimeridian(tmp_path):
    across = Affine(1e-5, 0, 179.999, 0, -1e-5, 10)
    aslant.write(
        found_in(tmp_path / "a.tif", crs="EPSG:4326", transform=across), tmp_path / "a.geojson"
    )
    content = json.loads((tmp_path / "a.geojson").read_text())
    shape = shapely.geometry.shape(content["features"][0]["geometry"])
    assert "crs" not in content
    assert (shape.bounds[0], shape.bounds[2]) == (-180, 180)
    assert shape.area == pytest.approx(1600e-10, rel=1e-3)


def test_scenes_in_two_crss_share_the_firsts(tmp_path):
    second = found_in(
        tmp_path / "b.tif", crs="EPSG:4326", transform=Affine(1e-5, 0, 2.999, 0, -1e-5, 45)
    )
    aslant.write([found_in(tmp_path / "a.tif"), second], tmp_path / "out.gpkg")
    assert load_layer(tmp_path / "out.gpkg")[1][1].centroid.x == pytest.approx(5e5, abs=0.01)


@pytest.mark.parametrize("transform", [None, Affine(1, 0, 5, 0, -1, 50)], ids=["nothing", "no CRS"])
def test_pixels_never_pose_as_longitude_and_latitude(tmp_path, transform):
    found, placed = (
        found_in(tmp_path / "a.tif", crs=None, transform=transform),
        found_in(tmp_path / "b.tif"),
    )
    for results, name in (
        (found, "a.geojson"),
        ([found, placed], "b.gpkg"),
        ([placed, found], "c.gpkg"),
    ):
        with pytest.raises(AslantError, match=r"a\.tif has no georeference"):
            aslant.write(results, tmp_path / name)
        assert not (tmp_path / name).exists()
    aslant.write(found, tmp_path / "a.gpkg")
    assert load_layer(tmp_path / "a.gpkg")[0] is None
    np.testing.assert_allclose(
        aslant.read_dataset(tmp_path / "a.gpkg")[0].objects.boxes, found.boxes
    )
    assert found._repr_png_().startswith(b"\x89PNG")


def test_a_georeference_that_is_missing_or_impossible_is_not_used(tmp_path):
    assert np.isnan(found_in(tmp_path / "a.tif", transform=None).on_ground.lon).all()
    in_line = [GroundControlPoint(i, i, i, i) for i in range(3)]
    for options in ({"crs": "EPSG:4326"}, {"transform": None, "gcps": in_line}):
        with pytest.raises(AslantError, match=r"georeference of b\.tif"):
            found_in(tmp_path / "b.tif", **options).on_map()


def test_control_points_across_the_antimeridian(tmp_path):
    places = [(0, 179.999), (200, -179.999)]
    points = [GroundControlPoint(y, x, lon, -y / 1e5) for x, lon in places for y in (0, 200)]
    found = found_in(tmp_path / "a.tif", crs="EPSG:4326", transform=None, gcps=points)
    assert found.on_ground.length_m[0] == pytest.approx(89, abs=1)


ON_180 = {
    "past 180": ("EPSG:4326", Affine(1e-5, 0, 179.999, 0, -1e-5, 0.001)),
    "before -180": ("EPSG:4326", Affine(1e-5, 0, -180.001, 0, -1e-5, 0.001)),
    "zone 60": ("EPSG:32660", Affine(1.1143, 0, 833_978.56 - 111.43, 0, -1.1068, 110.68)),
    "zone 1": ("EPSG:32601", Affine(1.1143, 0, 166_021.44 - 111.43, 0, -1.1068, 110.68)),
}


def on_180(folder, name):
    """An image whose middle column is the antimeridian, with a box west of it, on it and east."""
    boxes = [(x, 100, 30, 10, 0) for x in (50, 100.5, 150)]
    return found_in(folder / f"{name}.tif", boxes, crs=ON_180[name][0], transform=ON_180[name][1])


@pytest.mark.parametrize("image", ON_180)
@pytest.mark.parametrize("start", [180, -180])
def test_a_layer_east_of_the_antimeridian_fits_however_it_is_numbered(image, start, tmp_path):
    found, east = on_180(tmp_path, image), shapely.box(start, -5e-4, start + 8e-4, 5e-4)
    path = save_layer(tmp_path / "east.gpkg", [east], "EPSG:4326", name=["east"])
    assert Zones(path).assign(found).zones.tolist() == ["", "east", "east"]
    assert read_polygons(path).in_pixels(found.raster).bounds == pytest.approx(
        (100, 50, 180, 150), abs=0.1
    )
    (labelled,) = aslant.read_predictions(path, images=found.raster.source)
    assert labelled.boxes[0, :4] == pytest.approx([140, 100, 100, 80], abs=0.1)


@pytest.mark.parametrize("pair", [("past 180", "before -180"), ("zone 60", "zone 1")])
def test_scenes_merge_across_the_antimeridian(pair, tmp_path):
    first, second = (on_180(tmp_path, name) for name in pair)
    assert [len(x) for x in merge_scenes([first[:2], second[1:]])] == [2, 1]


@pytest.mark.parametrize("word", [b"quays", b"title", b"north"], ids=["layer", "field", "value"])
@pytest.mark.parametrize("suffix", ["geojson", "fgb"])
def test_a_layer_in_another_encoding_is_refused_as_such(word, suffix, tmp_path):
    path = save_layer(
        tmp_path / f"a.{suffix}", [on_map(0, 0, 9, 9)], layer="quays", title=["north"]
    )
    path.write_bytes(path.read_bytes().replace(word, "quaié".encode("latin-1")))
    with pytest.raises(AslantError, match="not UTF-8"):
        read_polygons(path)


def test_an_output_takes_no_other_data_with_it(tmp_path):
    found = found_in(tmp_path / "a.tif")
    save_layer(tmp_path / "project.gpkg", [on_map(0, 0, 9, 9)], layer="berths")
    (tmp_path / "photo.prj").write_text("a world file's")
    for name, message in (("project.gpkg", "'berths', which would be lost"), ("photo.shp", ".prj")):
        with pytest.raises(AslantError, match=message):
            aslant.write(found, tmp_path / name)
    for name in ("a!b.gpkg", "sqlite_x.gpkg") * 2:
        aslant.write(found, tmp_path / name)
        assert len(load_layer(shutil.copy(tmp_path / name, tmp_path / "copy.gpkg"))[1]) == 1
