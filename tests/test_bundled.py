"""The models in the package, and the demo."""

import json
import os
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pyogrio
import pytest

import aslant
from aslant import synthetic
from aslant.drawing import colour
from aslant.model_files import locate, read_spec
from aslant.presets import BUNDLED
from aslant.training import runs

RECIPES = Path(__file__).parents[1] / "recipes"


def test_the_demo_needs_no_torch_and_finds_what_was_drawn(tmp_path):
    code = "import sys; sys.modules['torch'] = None; from aslant.cli.app import main; main()"
    said = subprocess.check_output([sys.executable, "-c", code, "demo", "-o", tmp_path], text=True)
    assert "synthetic" in said
    assert pyogrio.read_info(tmp_path / "synthetic.gpkg")["crs"] == "EPSG:32631"
    assert "data:image" in (tmp_path / "synthetic.html").read_text()
    (found,), drawn = aslant.read_predictions(tmp_path / "synthetic.gpkg"), synthetic.render()[1]
    same = np.equal.outer(drawn.names, found.names) & (aslant.iou(drawn.boxes, found.boxes) > 0.5)
    assert same.any(1).mean() > 0.9
    assert same.any(0).mean() > 0.9
    picture = cv2.imread(tmp_path / "synthetic.tif.preview.jpg", cv2.IMREAD_COLOR_RGB).astype(int)
    x, y = found[np.array(found.names) == "plane"].corners[:, 1:3].mean(1).astype(int).T
    assert np.median(np.abs(picture[y, x] - colour(0))) < 40


def test_they_fit_their_allowance_and_state_their_terms(command):
    assert sum(x.stat().st_size for x in locate("aerial", exported=True).parent.iterdir()) < 25e6
    facts = json.loads(command("info", "aerial", "--json")[1])
    assert "research use" in facts["terms"]
    assert facts["classes"][:3] == ["plane", "ship", "vehicle"]
    assert "SSDD" in command("info", "sar-ships")[1]


@pytest.mark.parametrize("name", BUNDLED)
def test_both_files_of_a_model_are_the_same_model(name):
    exported, weights = (aslant.load(locate(name, exported=x)) for x in (True, False))
    assert exported.spec == weights.spec
    assert b"QuantizeLinear" in locate(name, exported=True).read_bytes()
    pixels = synthetic.render()[0][None, :704]
    ours, theirs = (x.runtime(pixels)[1].ravel() for x in (exported, weights))
    assert np.corrcoef(ours, theirs)[0, 1] > 0.97


def test_a_folder_takes_a_bundled_name_only_if_it_holds_a_run(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "aerial").mkdir()
    assert len(aslant.load("aerial").classes) == 10
    (tmp_path / "aerial" / "model.onnx").write_bytes((trained / "model.onnx").read_bytes())
    assert aslant.load("aerial").classes == ("barge", "ship")
    assert len(aslant.load().classes) == 10


@pytest.mark.parametrize("exported", [True, False])
def test_prediction_needs_no_folder_but_the_outputs(tmp_path, exported):
    synthetic.write_scene(tmp_path / "scene.tif")
    nowhere = str(tmp_path / "scene.tif" / "cache")
    places = {"XDG_CACHE_HOME": nowhere, "NUMBA_CACHE_LOCATOR_CLASSES": "UserWideCacheLocator"}
    line = [sys.executable, "-m", "aslant", "predict", "scene.tif", "-o", "found.csv"]
    subprocess.run(
        [*line, "--model", locate("aerial", exported=exported)],
        check=True,
        cwd=tmp_path,
        env=os.environ | places,
    )
    assert len(aslant.read_predictions(tmp_path / "found.csv")[0]) > 100


def test_fine_tuning_learns_new_classes_and_keeps_the_terms(scenes, tmp_path, monkeypatch):
    monkeypatch.setattr(runs, "export_onnx", lambda network: b"")
    short = {"steps": 80, "crop": 96, "batch": 8, "validations": 1, "int8": False}
    tuned, scratch = (
        aslant.train(scenes, model, tmp_path / model, **short) / "best.safetensors"
        for model in ("aerial", "swift-n")
    )
    assert read_spec(tuned).classes == ("barge", "ship")
    assert read_spec(tuned).terms == aslant.info("aerial")["terms"]
    assert aslant.evaluate(scenes, tuned).map75 > aslant.evaluate(scenes, scratch).map75 + 20


@pytest.mark.parametrize(("data", "least"), [("hrsc", 80), ("nwpu", 85)])
def test_aerial_on_the_public_data(real_data, data, least):
    assert aslant.evaluate(real_data / data, "aerial", recipe=RECIPES / "aerial.toml").map50 > least


def test_sar_ships_on_the_public_data(real_data):
    assert aslant.evaluate(real_data / "ssdd", "sar-ships", split="test").map50 > 95
