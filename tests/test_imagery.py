import struct

import cv2
import numpy as np
import pytest
import rasterio

from aslant import AslantError
from aslant.imagery.raster import Raster, Window, find_images, image_size

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

PIXELS = np.random.default_rng(0).integers(0, 256, (60, 90, 3), np.uint8)


def encoded(suffix, pixels=PIXELS):
    return cv2.imencode(suffix, pixels[..., ::-1])[1].tobytes()


@pytest.mark.parametrize("suffix", [".png", ".bmp", ".tif"])
def test_files_give_the_arrays_rgb_windows(tmp_path, suffix):
    path = tmp_path / f"é 1{suffix}"
    path.write_bytes(encoded(suffix))
    assert image_size(path) == (90, 60)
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


def test_a_turned_jpeg_is_upright_in_pixels_and_in_size(tmp_path):
    exif = b"Exif\0\0II*\0" + struct.pack("<IHHHIII", 8, 1, 0x112, 3, 1, 6, 0)
    data = encoded(".jpg")
    (tmp_path / "plain.jpg").write_bytes(data)
    turned = data[:2] + b"\xff\xe1" + struct.pack(">H", len(exif) + 2) + exif + data[2:]
    (tmp_path / "turned.jpg").write_bytes(turned)
    assert image_size(tmp_path / "turned.jpg") == (60, 90)
    upright = np.rot90(Raster(tmp_path / "plain.jpg").read(), -1)
    assert (Raster(tmp_path / "turned.jpg").read() == upright).all()


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".bmp", ".tif"])
@pytest.mark.parametrize("share", [0, 0.6])
def test_a_file_cut_short_is_named(tmp_path, suffix, share):
    data = encoded(suffix)
    (tmp_path / f"cut{suffix}").write_bytes(data[: int(share * len(data))])
    with pytest.raises(AslantError, match=f"cut{suffix}"):
        Raster(tmp_path / f"cut{suffix}").read()


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_deeper_pixels_are_refused_and_not_misread(tmp_path, suffix):
    (tmp_path / f"a{suffix}").write_bytes(encoded(suffix, PIXELS.astype(np.uint16)))
    with pytest.raises(AslantError, match="uint16"):
        Raster(tmp_path / f"a{suffix}")


def test_a_vrt_under_another_suffix_is_not_followed(tmp_path):
    vrt = '<VRTDataset rasterXSize="9" rasterYSize="9"><VRTRasterBand band="1"/></VRTDataset>'
    (tmp_path / "a.tif").write_text(vrt)
    with pytest.raises(AslantError, match="Cannot read"):
        Raster(tmp_path / "a.tif")


def test_images_of_one_name_are_refused(tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "x.png").touch()
    assert find_images([tmp_path / "a", tmp_path / "a" / "x.png"]) == [tmp_path / "a" / "x.png"]
    with pytest.raises(AslantError, match="one name"):
        find_images([tmp_path / "a", tmp_path / "b"])
