"""Whole scenes through a model that was really trained."""

import csv
import http.server
import io
import os
import re
import subprocess
import sys
import threading

import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster
from maps import NORTH_UP, geotiff, load_layer, on_map, save_layer
from rasterio import Affine
from vessels import render

import aslant
from aslant.inference import detector as detector_module
from aslant.inference import tiling
from aslant.inference.journal import Journal

PIXELS, TRUTH = render(1280, np.random.default_rng(5))


@pytest.fixture
def scene(tmp_path):
    return geotiff(tmp_path / "scene.tif", PIXELS, tiled=True)


def share_same(a, b):
    same = (aslant.iou(a.corners, b.corners) > 0.8) & (a.labels[:, None] == b.labels)
    return same.any(1).sum() / max(len(a), len(b))


def test_moving_the_tile_grid_changes_next_to_nothing(trained):
    detector = aslant.load(trained)
    found = detector.predict(PIXELS)
    moved = detector.predict(np.pad(PIXELS, [(256, 0), (512, 0), (0, 0)], constant_values=114))
    moved = aslant.Detections.from_corners(moved.corners - (512, 256), moved.labels, moved.classes)
    assert len(found) > 0.9 * len(TRUTH)
    assert share_same(found, moved) >= 0.98


def test_copies_of_one_picture_give_the_same_objects(trained, scene, tmp_path):
    detector = aslant.load(trained)
    found = detector.predict(scene)
    striped = detector.predict(geotiff(tmp_path / "a.tif", PIXELS, interleave="band"))
    np.testing.assert_allclose(striped.corners, found.corners)
    lossy = geotiff(
        tmp_path / "b.tif", PIXELS, compress="jpeg", photometric="ycbcr", jpeg_quality=90
    )
    for copy in (lossy, geotiff(tmp_path / "c.tif", PIXELS * np.uint16(8))):
        assert share_same(found, detector.predict(copy)) >= 0.9


@pytest.mark.parametrize("nodata", [0, None])
def test_nothing_is_found_on_a_slanting_border(trained, tmp_path, nodata):
    water = np.random.default_rng(0).normal((30, 70, 95), 3, (600, 600, 3)).astype(np.uint8)
    water[np.add(*np.mgrid[:600, :600]) < 500] = 0
    assert not len(aslant.load(trained).predict(geotiff(tmp_path / "a.tif", water, nodata=nodata)))


def test_zones_and_counts(trained, scene, tmp_path, command):
    shapes = [on_map(0, 0, 640, 1280), on_map(640, 0, 1280, 640), on_map(5000, 0, 5009, 9)]
    zones = save_layer(tmp_path / "z.geojson", shapes, name=["=west", "north-east", "empty"])
    code, out, _ = command(
        "predict", scene, "--model", trained, "-o", tmp_path / "s.gpkg", "--zones", zones
    )
    _, shapes, fields = load_layer(tmp_path / "s.gpkg")
    assert code == 0
    assert out.split() == [x for c in TRUTH.classes for x in (c, str((fields["class"] == c).sum()))]
    assert [shape.centroid.x < 500_320 for shape in shapes] == list(fields["zone"] == "=west")
    with (tmp_path / "s-zones.csv").open() as file:
        counts = {(x["zone"], x["class"]): int(x["count"]) for x in csv.DictReader(file)}
    assert (
        counts["'=west", "ship"]
        == ((fields["zone"] == "=west") & (fields["class"] == "ship")).sum()
    )
    assert (counts["empty", "ship"], sum(counts.values())) == (0, len(shapes))


def test_within_reads_only_its_area(trained, scene, tmp_path):
    detector = aslant.load(trained)
    everything = detector.predict(scene)
    with scene.open("r+b") as file:
        file.truncate(scene.stat().st_size * 2 // 3)
    found = detector.predict(
        scene, within=save_layer(tmp_path / "a.gpkg", [on_map(0, 0, 900, 300)])
    )
    assert share_same(found, everything[(everything.boxes[:, :2] < (900, 300)).all(1)]) == 1


def test_overlapping_scenes_count_an_object_once(trained, scene, tmp_path):
    left = geotiff(tmp_path / "left.tif", PIXELS[:, :800])
    right = geotiff(
        tmp_path / "right.tif", PIXELS[:, 512:], transform=NORTH_UP @ Affine.translation(512, 0)
    )
    whole, twice, once = (
        aslant.predict(images, trained, tmp_path / "out.gpkg", merge=merge).counts.total()
        for images, merge in ((scene, False), ([left, right], False), ([left, right], True))
    )
    assert twice > 1.15 * whole
    assert once == pytest.approx(whole, abs=2)


def test_a_damaged_scene_is_named_and_leaves_nothing(
    trained, scene, tmp_path, command, monkeypatch
):
    monkeypatch.setattr(tiling, "_BLOCK_SIDE", 1)
    cut, out = tmp_path / "cut.tif", tmp_path / "out" / "found.csv"
    cut.write_bytes(scene.read_bytes()[:-400_000])
    code, _, err = command("predict", tmp_path, "--model", trained, "-o", out)
    assert (code, "cut.tif" in err) == (1, True)
    assert [found.image for found in aslant.read_predictions(out)] == ["scene.tif"]
    before = out.read_bytes()
    assert command("predict", cut, "--model", trained, "-o", out)[0] == 2
    assert out.read_bytes() == before


KILLED_AFTER_FIVE_JOBS = """
import os, sys, aslant
from aslant.inference import journal, tiling
tiling._BLOCK_SIDE, put, done = 1, journal.Journal.put, []
journal.Journal.put = lambda *x: os._exit(9) if len(done) == 5 else done.append(put(*x))
aslant.predict(*sys.argv[1:])
"""


@pytest.mark.parametrize("changed", [False, True])
def test_a_killed_job_goes_on_unless_its_scene_changed(
    trained, scene, tmp_path, monkeypatch, changed
):
    out = tmp_path / "out" / "found.csv"
    killed = subprocess.run([sys.executable, "-c", KILLED_AFTER_FIVE_JOBS, scene, trained, out])
    assert (killed.returncode, out.exists()) == (9, False)
    if changed:
        geotiff(scene, PIXELS[::-1], tiled=True)
    ran, run_block = [], detector_module.run_block
    monkeypatch.setattr(tiling, "_BLOCK_SIDE", 1)
    monkeypatch.setattr(detector_module, "run_block", lambda *x: ran.append(1) or run_block(*x))
    aslant.predict(scene, trained, out)
    assert len(ran) == (9 if changed else 4)
    assert list(out.parent.iterdir()) == [out]
    aslant.predict(scene, trained, tmp_path / "fresh.csv")
    assert out.read_bytes() == (tmp_path / "fresh.csv").read_bytes()


def test_two_runs_cannot_write_one_output(trained, scene, tmp_path):
    with (
        Journal(tmp_path / ".a.csv.progress"),
        pytest.raises(aslant.AslantError, match="other run"),
    ):
        aslant.predict(scene, trained, tmp_path / "a.csv")


def test_a_cluster_that_loses_a_worker_gives_the_local_result(
    trained, scene, tmp_path, monkeypatch
):
    monkeypatch.setattr(tiling, "_BLOCK_SIDE", 1)
    images = [
        scene,
        *(geotiff(tmp_path / f"{i}.tif", np.rot90(PIXELS, i), tiled=True) for i in (1, 2, 3)),
    ]
    aslant.predict(images, trained, tmp_path / "local.csv")
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", **options) as cluster, Client(cluster) as client:
        victim = psutil.Process(min(client.run(os.getpid).values()))
        put, done = Journal.put, []

        def kill_midway(*arguments):
            done.append(put(*arguments))
            if len(done) == 6:
                victim.kill()

        monkeypatch.setattr(Journal, "put", kill_midway)
        monkeypatch.setattr(detector_module, "run_block", None)  # nothing may run here
        aslant.predict(images, trained, tmp_path / "spread.csv", cluster=cluster.scheduler_address)
    assert len(done) == 36
    assert (tmp_path / "spread.csv").read_bytes() == (tmp_path / "local.csv").read_bytes()


class Ranges(http.server.SimpleHTTPRequestHandler):
    def send_head(self):
        self.server.asked.append(self.path)
        data = self.server.data
        first, last = map(int, re.findall(r"\d+", self.headers.get("Range", f"0-{len(data)}")))
        part = data[first : last + 1]
        self.send_response(206 if "Range" in self.headers else 200)
        self.send_header("Content-Range", f"bytes {first}-{first + len(part) - 1}/{len(data)}")
        self.send_header("Content-Length", str(len(part)))
        self.end_headers()
        return io.BytesIO(part)


def test_a_url_is_read_when_given_and_never_through_a_file(trained, scene, tmp_path):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Ranges) as server:
        server.data, server.asked = scene.read_bytes(), []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/scene.tif"

        def predict(
            image,
        ):  # in another process, since GDAL may hold the lock that the server needs
            line = [sys.executable, "-m", "aslant", "predict", image, "--model", trained]
            return subprocess.run([*line, "-o", tmp_path / "a.csv"], timeout=60).returncode

        def vrt(name, source):
            named = f'<SourceFilename relativeToVRT="1">{source}</SourceFilename>'
            band = f"<SimpleSource>{named}</SimpleSource>"
            size = 'rasterXSize="1280" rasterYSize="1280"'
            (tmp_path / name).write_text(
                f"<VRTDataset {size}><VRTRasterBand>{band}</VRTRasterBand></VRTDataset>"
            )
            return tmp_path / name

        assert predict(vrt("local.vrt", "scene.tif")) == 0
        vrt("inner.vrt", f"/vsicurl/{url}")
        assert predict(vrt("outer.vrt", "inner.vrt")) == 2
        assert not server.asked
        assert predict(f"{url}?token=secret") == 0
        server.shutdown()
    (found,) = aslant.read_predictions(tmp_path / "a.csv")
    assert (found.image, len(found)) == ("scene.tif", len(aslant.load(trained).predict(scene)))


@pytest.mark.parametrize(
    "format", ["yolo", "coco", "labelme", "label-studio", "dota-labels", "gpkg"]
)
def test_predictions_can_be_read_as_labels(trained, scene, tmp_path, format):
    out = tmp_path / f"out.{format}"
    counts = aslant.predict(scene, trained, out, format=format).counts
    assert len(aslant.read_dataset(out)[0].objects) == counts.total() > 0
