import struct

import cv2
import numpy as np
import pytest
import rasterio
import rasterio.shutil
from maps import geotiff
from vessels import render

from aslant import AslantError
from aslant.imagery import decoding
from aslant.imagery import raster as raster_module
from aslant.imagery.decoding import Window
from aslant.imagery.raster import BLANK, Raster
from aslant.imagery.resampling import GRID, exact_scale, resample, source_step
from aslant.imagery.sources import distinct_names, find_images

PIXELS = np.random.default_rng(0).integers(0, 256, (60, 90, 3), np.uint8)


def encoded(suffix, pixels=PIXELS):
    return cv2.imencode(suffix, pixels[..., ::-1])[1].tobytes()


@pytest.mark.parametrize("suffix", [".png", ".bmp", ".tif"])
def test_files_give_the_arrays_rgb_windows(tmp_path, suffix):
    path = tmp_path / f"é 1{suffix}"
    path.write_bytes(encoded(suffix))
    assert Raster(path).whole == (0, 0, 90, 60)
    assert (Raster(path).read(Window(5, 7, 30, 20)) == PIXELS[7:27, 5:35]).all()
    assert (Raster(path).read(scale=0.5) == Raster(PIXELS).read(scale=0.5)).all()


def test_a_palette_is_looked_up(tmp_path):
    with rasterio.open(tmp_path / "a.tif", "w", width=2, height=1, count=1, dtype="uint8") as file:
        file.write(np.array([[[1, 0]]], np.uint8))
        file.write_colormap(1, {0: (9, 8, 7), 1: (200, 100, 0)})
    assert Raster(tmp_path / "a.tif").read().tolist() == [[[200, 100, 0], [9, 8, 7]]]


def test_grey_and_alpha_arrays():
    assert (Raster(PIXELS[..., 0]).read() == PIXELS[..., :1]).all()
    assert (Raster(np.dstack([PIXELS, PIXELS[..., 0]])).read() == PIXELS).all()


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_turned_jpeg_is_upright_and_its_world_file_follows(tmp_path, orientation):
    exif = b"Exif\0\0II*\0" + struct.pack("<IHHHIII", 8, 1, 0x112, 3, 1, orientation, 0)
    stored = np.zeros((60, 90, 3), np.uint8)
    stored[8:16, 16:24] = 255
    data = encoded(".jpg", stored)
    turned = data[:2] + b"\xff\xe1" + struct.pack(">H", len(exif) + 2) + exif + data[2:]
    (tmp_path / "a.jpg").write_bytes(turned)
    (tmp_path / "a.jgw").write_text("2\n0\n0\n-2\n1001\n4999\n")
    (tmp_path / "a.prj").write_text(rasterio.CRS.from_epsg(32631).to_wkt())
    raster = Raster(tmp_path / "a.jpg")
    assert (raster.width, raster.height) == ((60, 90) if orientation > 4 else (90, 60))
    spot = np.argwhere(raster.read()[..., 0] > 128).mean(0)[::-1] + 0.5
    assert raster.georeference.to_map(spot) == pytest.approx((1040, 4976))
    assert raster.gsd == pytest.approx(2, rel=0.01)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".bmp", ".tif"])
@pytest.mark.parametrize("share", [0, 0.6])
@pytest.mark.parametrize("largest", [0, 2**26], ids=["streamed", "whole"])
def test_a_file_cut_short_is_named(tmp_path, suffix, share, largest, monkeypatch):
    monkeypatch.setattr(decoding, "_LARGEST_WHOLE_JPEG", largest)
    data = encoded(suffix)
    (tmp_path / f"cut{suffix}").write_bytes(data[: int(share * len(data))])
    with pytest.raises(AslantError, match=f"cut{suffix}"):
        Raster(tmp_path / f"cut{suffix}").read()


@pytest.mark.parametrize(
    "options",
    [
        {"interleave": "band"},
        {"tiled": True, "blockxsize": 16, "blockysize": 16, "compress": "deflate"},
        {"driver": "COG"},
        {"driver": "JP2OpenJPEG", "reversible": True, "quality": 100},
    ],
    ids=str,
)
@pytest.mark.parametrize("scale", [1, 0.45, 0.22])
def test_layout_and_strips_do_not_change_the_pixels(tmp_path, options, scale, monkeypatch):
    pixels = np.tile(PIXELS, (4, 2, 1))
    whole = Raster(pixels).read(scale=scale)
    monkeypatch.setattr(raster_module, "_VALUES_AT_ONCE", 1)
    path = geotiff(tmp_path / ("a.jp2" if "quality" in options else "a.tif"), pixels, **options)
    assert np.abs(Raster(path).read(scale=scale).astype(int) - whole).max() <= (scale != 1)


@pytest.mark.parametrize(
    "deepen",
    [
        lambda x: x.astype(np.uint16),
        lambda x: x * np.uint16(8),
        lambda x: np.round(x * (2047 / 255)).astype(np.uint16),
        lambda x: x * np.uint16(257),
        lambda x: x / 255,
        lambda x: 20 * np.log10(np.maximum(x, 0.1) / 255, dtype=np.float32),
    ],
)
def test_a_picture_in_a_deeper_type_goes_back_to_its_bytes(deepen):
    pixels = render(200, np.random.default_rng(0))[0]
    assert np.abs(Raster(deepen(pixels)).read().astype(int) - pixels).max() <= 1


def test_radar_as_amplitude_power_and_decibels_looks_the_same():
    amplitude = np.random.default_rng(0).rayleigh(0.05, (200, 200))
    plain = Raster(amplitude).read().astype(int)
    assert 60 < np.median(plain) < 110
    others = Raster(20 * np.log10(amplitude)), Raster(amplitude**2, values="power")
    for other in (*others, Raster(20 * np.log10(amplitude) + 70, values="decibels")):
        assert np.abs(other.read() - plain).max() <= 1


@pytest.mark.parametrize(
    ("marker", "declared"),
    [(0, True), (0, False), (65535, True), (np.nan, False), (77, True), (65535, False)],
)
def test_no_data_is_blank_and_left_out_of_the_one_stretch(tmp_path, marker, declared):
    values = np.random.default_rng(0).integers(300, 1500, (200, 200, 1))
    values = values.astype(np.float32 if np.isnan(marker) else np.uint16)
    padded = np.pad(values, [(0, 0), (300, 0), (0, 0)], constant_values=marker)
    raster = Raster(geotiff(tmp_path / "a.tif", padded, nodata=marker if declared else None))
    assert (raster.read()[:, :300] == BLANK).all()
    assert (raster.read(Window(300, 0, 20, 20)) == Raster(values).read()[:20, :20]).all()


def test_alpha_masks_but_infrared_tagged_as_alpha_does_not(tmp_path):
    alpha, infrared = np.full((60, 90), 255, np.uint8), PIXELS[..., 0].copy()
    alpha[:, :20] = infrared[:, :80] = 0
    masked, whole = (
        Raster(
            geotiff(tmp_path / f"{i}.tif", np.dstack([PIXELS, x]), photometric="RGB", alpha="YES")
        )
        for i, x in enumerate((alpha, infrared))
    )
    assert (masked.read()[:, :20] == BLANK).all()
    assert (masked.read()[:, 20:] == PIXELS[:, 20:]).all()
    assert (whole.read() == PIXELS).all()


def test_bands_are_named_by_the_file_or_by_the_user(tmp_path):
    stack = np.dstack([PIXELS[..., ::-1], PIXELS[..., :2]])
    path = geotiff(tmp_path / "a.tif", stack, photometric="MINISBLACK")
    with pytest.raises(AslantError, match=r"a\.tif has 5 bands.*--bands"):
        Raster(path).read()
    with pytest.raises(AslantError, match="bands 1 to 5"):
        Raster(path, bands=[9]).read()
    assert (Raster(path, bands=[3, 2, 1]).read() == PIXELS).all()
    assert (Raster(path, wanted=tuple("12345")).read() == stack).all()
    with rasterio.open(path, "r+") as file:
        file.descriptions = "Blue", "Green", "Red", "Red edge", "NIR"
    assert (Raster(path).read() == PIXELS).all()


def test_a_vrt_under_another_suffix_is_not_followed(tmp_path):
    vrt = '<VRTDataset rasterXSize="9" rasterYSize="9"><VRTRasterBand band="1"/></VRTDataset>'
    (tmp_path / "a.tif").write_text(vrt)
    with pytest.raises(AslantError, match="Cannot read"):
        Raster(tmp_path / "a.tif").read()


def test_images_of_one_name_are_told_apart(tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "x.png").touch()
    found = find_images([tmp_path / "a", tmp_path / "a" / "x.png", tmp_path / "b"])
    assert distinct_names(found) == ["a/x.png", "b/x.png"]


def test_a_folder_gives_each_picture_once(tmp_path):
    geotiff(tmp_path / "tile.tif", PIXELS)
    rasterio.shutil.copy(tmp_path / "tile.tif", tmp_path / "mosaic.vrt", driver="VRT")
    (tmp_path / "other.png").symlink_to(geotiff(tmp_path / "a.tif", PIXELS))
    (tmp_path / "a.tif.preview.jpg").touch()
    assert len(find_images([tmp_path])) == 2


def test_a_scene_that_is_nearly_all_margin_is_stretched_by_its_data():
    values = np.zeros((6000, 6000), np.uint16)
    values[:150, :150] = np.random.default_rng(0).integers(3000, 9000, (150, 150))
    assert 100 < Raster(values).read(Window(0, 0, 150, 150)).mean() < 155


@pytest.mark.parametrize(
    ("options", "seen"), [({"nbits": 4}, 85), ({"photometric": "MINISWHITE"}, 250)]
)
def test_grey_with_few_bits_or_with_white_at_zero(tmp_path, options, seen):
    path = geotiff(tmp_path / "a.tif", np.full((4, 4, 1), 5, np.uint8), **options)
    assert (Raster(path).read() == seen).all()


def test_a_raw_file_cut_short_is_named(tmp_path):
    with geotiff(tmp_path / "a.img", PIXELS, driver="ENVI").open("r+b") as file:
        file.truncate(9000)
    with pytest.raises(AslantError, match="cut short"):
        Raster(tmp_path / "a.img").read()


def test_resampling_keeps_places_and_sizes():
    rng = np.random.default_rng(0)
    for _ in range(200):
        scale = exact_scale(2 ** rng.uniform(-5, 2))
        assert exact_scale(scale) == scale
        height, width = rng.choice([1, 2, 3, 101, 250, 255], 2)
        bands = rng.choice([1, 3, 5])
        ramp = np.broadcast_to(np.arange(width, dtype=np.uint8)[:, None], (height, width, bands))
        result = resample(ramp, scale)
        assert result.shape == (max(1, round(height * scale)), max(1, round(width * scale)), bands)
        centres = np.clip((np.arange(result.shape[1]) + 0.5) / scale - 0.5, 0, width - 1)
        # Each halving may round up by half a level. The last column may be a partial one.
        np.testing.assert_allclose(
            result[0, :-1, -1], centres[:-1], atol=1 + abs(np.log2(scale)) / 2
        )


def test_shrinking_averages_fine_detail():
    stripes = np.tile(np.uint8([0, 200]), (300, 150))[..., None]
    for scale in (0.5, 0.45, 0.3, 0.1):
        assert (resample(stripes, scale)[:-1, :-1] == 100).all()


@pytest.mark.parametrize("bands", [1, 2, 3, 6])
@pytest.mark.parametrize("scale", [0.45, 0.8, 1.5])
def test_a_very_wide_strip_resamples_alike_at_both_ends(bands, scale):
    part = np.random.default_rng(0).integers(0, 256, (4, source_step(scale), bands), np.uint8)
    result = resample(np.tile(part, (1, 2000, 1)), scale).astype(int)
    assert result.shape[1] == 2000 * GRID
    assert np.abs(result[:, GRID : 2 * GRID] - result[:, -2 * GRID : -GRID]).max() <= 1


@pytest.mark.parametrize("scale", [0.5, 0.35, 0.2, 0.05])
@pytest.mark.parametrize("bands", [None, [3, 2, 1], [2]])
def test_a_jpeg_that_is_shrunk_as_it_is_decoded_gives_the_same_pixels(tmp_path, scale, bands):
    cv2.imwrite(
        tmp_path / "a.jpg",
        cv2.GaussianBlur(render(1001, np.random.default_rng(0))[0][:835], (0, 0), 1.5),
    )
    pixels = cv2.imread(tmp_path / "a.jpg", cv2.IMREAD_COLOR_RGB)
    for window in (None, Window(64, 128, 701, 333)):
        ours, exact = (
            Raster(x, bands=bands).read(window, scale) for x in (tmp_path / "a.jpg", pixels)
        )
        assert ours.shape == exact.shape
        assert np.abs(ours.astype(int) - exact).mean() < 1
