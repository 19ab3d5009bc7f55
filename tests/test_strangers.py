"""Files from a stranger: they run no code, cause no connection and stay within limits."""

import json
import select
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import pytest
import rasterio
import safetensors.numpy
from label_files import NOISE, put, tags, voc
from maps import geotiff, save_json

import aslant
from aslant.imagery import opening
from aslant.imagery.raster import Raster
from aslant.model_files import read_description


@pytest.fixture
def server(monkeypatch):
    """The address of a port on the loopback. A connection to it fails the test."""
    monkeypatch.setenv("GDAL_HTTP_TIMEOUT", "1")
    monkeypatch.setattr(opening, "_reads_urls", threading.Event())  # as in a new process
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with socket.create_server(("127.0.0.1", 0)) as port:
        yield f"http://127.0.0.1:{port.getsockname()[1]}"
        assert not select.select([port], [], [], 0)[0]


def vrt(inside, kind="", band=""):
    size = 'rasterXSize="400" rasterYSize="300"'
    band = band or '<VRTRasterBand dataType="Byte" band="1"/>'
    return f"<VRTDataset {size} {kind}>{band}{inside}</VRTDataset>"


def warped(transformer):
    source = '<SourceDataset relativeToVRT="1">a.tif</SourceDataset>'
    band = '<VRTRasterBand dataType="Byte" band="1" subClass="VRTWarpedRasterBand"/>'
    options = tags(GDALWarpOptions=source + tags(Transformer=transformer))
    return vrt(options, 'subClass="VRTWarpedDataset"', band)


def listed(domain, **values):
    items = "".join(f'<MDI key="{key}">{value}</MDI>' for key, value in values.items())
    return f'<Metadata domain="{domain}">{items}</Metadata>'


TILES = "<GDAL_WMTS><GetCapabilitiesUrl>URL/a</GetCapabilitiesUrl></GDAL_WMTS>"
GEOLOCATION = {"X_DATASET": "URL/x", "Y_DATASET": "URL/y", "X_BAND": 1, "Y_BAND": 1}
GEOLOCATION |= {"PIXEL_OFFSET": 0, "LINE_OFFSET": 0, "PIXEL_STEP": 1, "LINE_STEP": 1}
LURES = {
    "a CRS": ("a.vrt", vrt(tags(SRS="URL/crs"))),
    "a warp's CRS": (
        "a.vrt",
        warped(tags(ReprojectionTransformer=tags(SourceSRS="URL/crs", TargetSRS="EPSG:4326"))),
    ),
    "geolocation": ("a.vrt", warped(tags(GeoLocTransformer=listed("", **GEOLOCATION)))),
    "an attribute": (
        "a.vrt",
        vrt(
            "",
            band='<VRTRasterBand band="1"><SimpleSource SourceFilename="URL/a"/></VRTRasterBand>',
        ),
    ),
    "an entity": ("a.vrt", '<!DOCTYPE a [<!ENTITY b SYSTEM "URL/b">]>' + vrt("&b;")),
    "a header": (
        "a.ers",
        'DatasetHeader Begin\nDataFile = "tiles.xml"\nDataSetType = Translated\nRasterInfo Begin\n'
        "NrOfLines = 9\nNrOfCellsPerLine = 9\nNrOfBands = 1\nRasterInfo End\nDatasetHeader End\n",
    ),
    "a mask": ("a.tif.msk", TILES),
    "overviews": ("a.tif.ovr", TILES),
    "named overviews": (
        "a.tif.aux.xml",
        tags(PAMDataset=listed("OVERVIEWS", OVERVIEW_FILE="URL/a")),
    ),
}


@pytest.mark.parametrize("lure", LURES)
def test_an_image_and_its_companions_cause_no_connection(lure, tmp_path, server):
    image, (name, text) = geotiff(tmp_path / "a.tif", NOISE), LURES[lure]
    file = put(tmp_path / name, text.replace("URL", server))
    put(tmp_path / "tiles.xml", TILES.replace("URL", server))
    with pytest.raises(aslant.AslantError, match=r"a\.(tif|vrt|ers)"):
        aslant.predict(image if ".tif" in name else file, output=tmp_path / "out.csv")


def test_real_overviews_and_masks_beside_an_image_are_read(tmp_path):
    path = geotiff(tmp_path / "a.tif", NOISE)
    outside = rasterio.Env(TIFF_USE_OVR=True, GDAL_TIFF_INTERNAL_MASK=False)
    with outside, rasterio.open(path, "r+") as file:
        file.write_mask(np.arange(400) >= np.full((300, 1), 100))
        file.build_overviews([2])
    assert {".ovr", ".msk"} <= {x.suffix for x in tmp_path.iterdir()}
    pixels = Raster(path).read()
    assert (pixels[:, 100:] == NOISE[:, 100:]).all()
    assert np.ptp(pixels[:, :100]) == 0


def test_label_files_cause_no_connection(tmp_path, server):
    put(tmp_path / "a.png")
    box = voc(tags(bndbox=tags(xmin=1, ymin=1, xmax=9, ymax=9)))
    files = [
        put(tmp_path / "a.xml", f'<!DOCTYPE annotation SYSTEM "{server}/a.dtd">{box}'),
        put(tmp_path / "b.yaml", f"names: [a]\ntrain: {server}/a\ndownload: {server}/a.zip"),
        save_json(
            tmp_path / "c.json", [{"data": {"image": f"{server}/c.png"}, "annotations": [{}]}]
        ),
    ]
    read = 0
    for file in files:
        with suppress(aslant.AslantError):
            read += aslant.check(file)["images"]
    assert read


def test_no_file_runs_code(tmp_path, monkeypatch):
    monkeypatch.setenv("GDAL_VRT_ENABLE_PYTHON", "YES")
    monkeypatch.chdir(tmp_path)
    function = tags(PixelFunctionType="f", PixelFunctionLanguage="Python")
    function += tags(PixelFunctionCode="open('ran', 'w')\ndef f(*a, **k): pass")
    band = f'<VRTRasterBand band="1" subClass="VRTDerivedRasterBand">{function}</VRTRasterBand>'
    for call, name, text in [
        (aslant.predict, "a.vrt", vrt("", band=band)),
        (aslant.read_dataset, "data.yaml", "names: !!python/object/apply:open [ran, w]"),
        (aslant.load, "a.safetensors", "cbuiltins\nopen\n(Vran\nVw\ntR."),
        (aslant.load, "a.pt", "cbuiltins\nopen\n(Vran\nVw\ntR."),
    ]:
        with pytest.raises(aslant.AslantError):
            call(put(tmp_path / name, text))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("format", ["dota", "dota-labels", "yolo", "coco", "labelme"])
@pytest.mark.parametrize("name", ["../../../x", "..\\..\\x", "HOME/x"])
def test_no_name_leads_out_of_the_output(tmp_path, format, name):
    name, raster = name.replace("HOME", str(tmp_path)), Raster(NOISE)
    box, out = [[50, 50, 20, 10, 0]], tmp_path / "a" / "b" / "c" / "out"
    found = aslant.Detections.from_boxes(box, [0], [name], image=f"{name}.png", raster=raster)
    aslant.write(found, out, format)
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert files
    assert all(out in path.parents for path in files)


def respecified(source, path, **changes):
    """A copy of a model file that says something else of itself."""
    spec = json.loads(read_description(source.with_name("best.safetensors")))
    spec["architecture"] |= changes.pop("architecture", {})
    text = json.dumps(spec | changes)
    if path.suffix == ".onnx":
        model = onnx.load(source)
        onnx.helper.set_model_props(model, {"aslant": text})
        onnx.save(model, path)
    else:
        safetensors.numpy.save_file(safetensors.numpy.load_file(source), path, {"aslant": text})
    return path


@pytest.mark.parametrize("name", ["model.onnx", "best.safetensors"])
def test_a_model_file_that_is_not_what_it_should_be(name, trained, tmp_path, command):
    source, path, image = trained / name, tmp_path / name, put(tmp_path / "a.png")
    whole = source.read_bytes()

    def refused(message):
        code, _, said = command("predict", image, "--model", path, "-o", tmp_path / "a.csv")
        assert (code, name in said, message in said) == (2, True, True), said

    for content in (b"", whole[: len(whole) // 2], whole[:-9], b"<html>Not found</html>"):
        put(path, content)
        refused("damaged")
    put(path, whole.replace(b"aslant", b"tnalsa"))
    refused("not an Aslant model")
    respecified(source, path, format=99, novelty=1)
    refused("Upgrade")
    for changes in ({"classes": ["a", "b", "c"]}, {"bands": ["grey"]}):
        respecified(source, path, **changes)
        refused("do not fit")
    assert not (tmp_path / "a.csv").exists()


CAPPED = """
import resource, sys
from aslant.cli.app import run
import aslant.api.predicting, aslant.api.scoring, aslant.networks.weights
aslant.load().runtime
used = int(open("/proc/self/statm").read().split()[5]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_DATA, [used + 2**28] * 2)
print(flush=True)
print([run(line.split()) for line in sys.argv[1:]])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap is Linux's")
def test_input_past_a_limit_is_refused_quickly_in_256_mb(trained, tmp_path):
    with put(tmp_path / "size.xml", "<annotation>").open("r+") as file:
        file.truncate(2**30 + 1)
    many, deep = 20_000_001, 100_000
    laughs = "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 9}]\n" for i in range(12))
    huge = {"stage_widths": [8192] * 4, "stage_blocks": [100] * 4}
    respecified(trained / "best.safetensors", tmp_path / "m.safetensors", architecture=huge)
    cases = {
        "size.xml": (None, "1 GiB"),
        "rows.txt": ("0 0 9 0 9 9 0 9 a\n" + "0\n" * many, "20,000,000"),
        "tags.xml": ("<annotation>" + "<a/>" * many, "20,000,000"),
        "lists.json": ('{"shapes": [' + "[]," * many, "20,000,000"),
        "deep.xml": ("<annotation>" + "<a>" * deep, "nest"),
        "deep.json": ('{"shapes": [], "a": ' + "[" * 10 * deep, "nest"),  # limited by the stack
        "deep.geojson": ('{"type": "FeatureCollection", "features": ' + "[" * deep, ""),
        "deep.yaml": ("names: " + "[" * deep, "nest"),
        "laughs.yaml": (f"a0: &a0 [a]\n{laughs}names: *a12\ntrain: *a12", ""),
        "deep.toml": ("crop = " + "[" * deep, "nest"),
        "wide.vrt": (vrt("").replace('"400"', '"2000001"'), "2,000,000 pixels"),
        "m.safetensors": (None, "do not fit"),
    }
    verbs = {".toml": "train . -o run --recipe", ".vrt": "predict -o a.csv", ".safetensors": "info"}
    for name, (text, _) in cases.items():
        text and put(tmp_path / name, text)
    lines = [f"{verbs.get(Path(name).suffix, 'check')} {name}" for name in cases]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", CAPPED, *lines], cwd=tmp_path, **pipes) as process:
        process.stdout.readline()
        began, (codes, said) = time.monotonic(), process.communicate(timeout=120)
    print(f"{len(cases)} refusals took {time.monotonic() - began:.1f} s")
    assert codes.strip() == str([2] * len(cases)), said[-2000:]
    for (name, (_, cause)), message in zip(cases.items(), said.split("Error: ")[1:], strict=True):
        assert name in message
        assert cause in message
