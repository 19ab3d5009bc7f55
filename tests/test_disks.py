"""Full disks, folders that cannot be written, awkward names, and two runs at once."""

import os
import shutil
import signal
import subprocess
import sys
import zipfile
from contextlib import contextmanager

import numpy as np
import pytest
from label_files import put
from maps import geotiff
from small import settings
from vessels import render

import aslant
from aslant.inference import tile_reading
from aslant.training import runs

resource = pytest.importorskip("resource")
OUTPUTS = ["a.gpkg", "a.shp", "a.fgb", "a.geojson", "a.csv", "a.html", "dota", "a.zip", "coco"]


@contextmanager
def room(size):
    """Meanwhile a write fails, as on a full disk, once its file has this size."""
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def format_of(name):
    return "dota" if name == "a.zip" else name.removeprefix("a.")


@pytest.fixture
def scene(tmp_path):
    return geotiff(tmp_path / "scene.tif", render(1024, np.random.default_rng(0))[0])


@pytest.mark.parametrize("name", OUTPUTS)
def test_a_full_disk_leaves_the_earlier_output(name, scene, tmp_path):
    boxes = np.random.default_rng(0).uniform(5, 900, (3000, 5))
    raster = aslant.imagery.raster.Raster(scene)
    found = aslant.Detections.from_boxes(boxes, [0] * 3000, ["a"], image="a.tif", raster=raster)
    aslant.write(found, tmp_path / "whole" / name, format_of(name))
    largest, out = max(map(len, files(tmp_path / "whole").values())), tmp_path / "out"
    if name != "coco":
        aslant.write(found[:5], out / name, format_of(name))
    before = files(out)
    for size in (0, largest // 2, largest - 1):
        with pytest.raises((OSError, aslant.AslantError)), room(size):
            aslant.write(found, out / name, format_of(name))
        assert files(out) == before


def test_a_full_temporary_folder_is_named(trained, scene, tmp_path, command, monkeypatch):
    monkeypatch.setattr(tile_reading, "_BYTES_IN_MEMORY", 0)
    with room(100_000):
        code, _, said = command("predict", scene, "--model", trained, "-o", tmp_path / "a.csv")
    assert (code, "TMPDIR" in said, "a.csv" in said) == (2, True, False), said


def test_prediction_goes_on_after_a_full_disk(trained, scene, tmp_path, command):
    line = "predict", scene, "--model", trained, "-o", tmp_path / "a.csv"
    whole = command(*line)[1], (tmp_path / "a.csv").read_bytes()
    (tmp_path / "a.csv").unlink()
    for size in (0, 5000, 15_000):
        with room(size):
            code, _, said = command(*line)
        assert (code, "a.csv" in said, (tmp_path / "a.csv").exists()) == (2, True, False), said
    assert command(*line) == (0, whole[0], "")
    assert (tmp_path / "a.csv").read_bytes() == whole[1]


def test_training_goes_on_after_a_full_disk(scenes, tmp_path, monkeypatch):
    monkeypatch.setattr(runs, "export_onnx", lambda network: b"")
    options = settings("swift-n", steps=8, int8=False, resume=True)
    whole = aslant.train(scenes, output=tmp_path / "whole", **options) / "last.safetensors"
    # Room for the first checkpoint, but not for one with the optimiser's state
    with pytest.raises(OSError, match="checkpoint"), room(int(2.5 * whole.stat().st_size)):
        aslant.train(scenes, output=tmp_path / "run", **options)
    aslant.train(scenes, output=tmp_path / "run", **options)
    assert (tmp_path / "run" / "last.safetensors").read_bytes() == whole.read_bytes()


def test_a_read_only_folder_can_be_read_and_is_named_as_an_output(trained, scenes, tmp_path):
    shutil.copytree(scenes, locked := tmp_path / "locked")
    for path in (locked, *locked.rglob("*")):
        path.chmod(0o555)
    bound = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    if bound and (not shutil.which("setpriv") or subprocess.run([*bound, "true"]).returncode):
        pytest.skip("root may write anywhere")
    lines = [
        f"{verb} -o {folder}/{name}"
        for folder in ("locked", "open")
        for verb, name in [
            (f"predict locked/val/images --model {trained}", "a.gpkg"),
            ("convert locked --to yolo", "b"),
            ("convert locked", "c.shp"),
        ]
    ]
    code = "import sys, aslant.cli.app as a; print([a.run(x.split()) for x in sys.argv[1:]])"
    line = [*bound, sys.executable, "-c", code, "train locked -o locked/run", *lines]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.endswith("[2, 2, 2, 2, 0, 0, 0]\n"), done.stderr
    assert all("locked/" in message for message in done.stderr.split("Error: ")[1:])
    assert ".draft" not in done.stderr


@pytest.mark.parametrize("name", OUTPUTS)
def test_names_with_spaces_accents_and_signs(name, trained, scene, tmp_path):
    folder = tmp_path / "Données de l'été [2] #1 100% 港"
    shutil.copytree(trained, model := folder / "mon modèle")
    image, out = shutil.copy(scene, folder / "scène n°1.tif"), folder / f"résultat {name}"
    count = aslant.predict(folder, model, out, format=format_of(name)).counts.total()
    assert count > 50
    if name != "a.html":
        (found,) = aslant.read_predictions(out, images=image)
        assert found.image.startswith("scène n°1")
        assert (found.scores >= aslant.load(model).spec.min_score).sum() == count


def test_of_two_conversions_into_one_folder_one_is_whole(scenes, tmp_path):
    (first, second), out = (
        [x.objects for x in aslant.read_dataset(scenes, "val")][:2],
        tmp_path / "a",
    )

    def overtaken():
        yield first
        aslant.write(second, out, "yolo")

    with pytest.raises(aslant.AslantError, match="already exists"):
        aslant.write(overtaken(), out, "coco")
    assert [x.objects.image for x in aslant.read_dataset(out)] == [second.image]
    assert list(tmp_path.iterdir()) == [out]


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"a/Task1_x.txt": "i 1 0 0 9 0 9 9 0"}, r"a\.zip.Task1_x\.txt, line 1"),
        ({"a/Task1_x.txt": "", "b/Task1_x.txt": ""}, "one Task1_"),
        ({"notes.txt": ""}, "one Task1_"),
        (None, "Cannot unpack"),
    ],
)
def test_a_bad_archive_of_results(tmp_path, members, message):
    path = put(tmp_path / "a.zip", "no archive")
    if members:
        with zipfile.ZipFile(path, "w") as archive:
            for name, text in members.items():
                archive.writestr(name, text)
    with pytest.raises(aslant.AslantError, match=message):
        aslant.read_predictions(path)
