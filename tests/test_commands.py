"""The commands and the API, with a model that was really trained."""

import csv
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from safetensors.torch import save_file
from vessels import render

import aslant
from aslant.inference.openvino_runtime import onnx_detector
from aslant.model_files import read_description
from aslant.presets import BUNDLED, PRESETS


def test_a_run_leaves_its_files(trained):
    assert {path.name for path in trained.glob("[!.]*")} == {
        *("best.safetensors", "last.safetensors", "model.onnx"),
        *("curves.png", "metrics.csv", "recipe.toml"),
    }


@pytest.mark.parametrize("output", [["found.csv", "--min-score=0.01"], ["task1", "--format=dota"]])
def test_written_predictions_score_as_the_model_does(trained, scenes, tmp_path, command, output):
    direct = json.loads(command("evaluate", scenes, "--model", trained, "--json")[1])
    assert direct["map50"] > 85
    path, images = tmp_path / output[0], scenes / "val" / "images"
    code, out, _ = command("predict", images, "--model", trained, "-o", path, output[1])
    assert (code, out.split()[::2]) == (0, ["barge", "ship"])
    stored = json.loads(command("evaluate", scenes, "--predictions", path, "--json")[1])
    assert stored["map50"] == pytest.approx(direct["map50"], abs=0.01)


def test_a_scene_of_many_tiles_at_another_resolution(trained):
    pixels, truth = render(800, np.random.default_rng(7))
    found = aslant.load(trained).predict(cv2.resize(pixels, None, fx=2, fy=2), scale=0.5)
    overlap = aslant.iou(truth.corners * 2, found.corners) > 0.5
    assert overlap.any(1).mean() > 0.85
    assert overlap.any(0).mean() > 0.85


def test_int8_is_kept_agrees_everywhere_and_is_right_without_vnni(trained, scenes):
    assert "QuantizeLinear" in {
        node.op_type for node in onnx.load(trained / "model.onnx").graph.node
    }
    exact = aslant.evaluate(scenes, trained / "best.safetensors", precision="fp32").map50
    detector, session = aslant.load(trained), onnxruntime.InferenceSession(trained / "model.onnx")
    other = aslant.Detector(detector.spec, lambda pixels: session.run(None, {"pixels": pixels}))
    line = [sys.executable, "-m", "aslant", "evaluate", scenes, "--model", trained, "--json"]
    capped = subprocess.check_output(line, env={**os.environ, "ONEDNN_MAX_CPU_ISA": "AVX2"})
    scores = [aslant.evaluate(scenes, x).map50 for x in (detector, other)]
    assert [*scores, json.loads(capped)["map50"]] == pytest.approx([exact] * 3, abs=3)


def test_the_best_f1_threshold_is_stored(trained):
    with (trained / "metrics.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["map50"]]
    best = max(rows, key=lambda row: float(row["map50"]) + float(row["map50_95"]))
    assert aslant.load(trained).spec.min_score == pytest.approx(float(best["threshold"]), abs=1e-3)


def test_mixed_sizes_share_a_few_compiled_shapes(trained):
    detector, pixels = aslant.load(trained), render(512, np.random.default_rng(0))[0]
    for height, width in np.random.default_rng(0).integers(260, 512, (100, 2)):
        detector.predict(pixels[:height, :width])
    sides = {side for _, *shape, _ in detector.runtime._compiled for side in shape}
    assert sides == {320, 384, 448, 512}
    assert len(detector.runtime._compiled) == 16


def test_a_compiled_model_is_kept_and_a_damaged_one_is_made_again(trained, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    pixels = render(256, np.random.default_rng(0))[0]
    first = aslant.load(trained).predict(pixels)
    again = aslant.load(trained)
    assert np.array_equal(again.predict(pixels).boxes, first.boxes)
    assert "_model" not in vars(again.runtime)
    for blob in tmp_path.rglob("*.blob"):
        blob.write_bytes(blob.read_bytes()[:-9])
    assert np.array_equal(aslant.load(trained).predict(pixels).boxes, first.boxes)


def test_many_threads_may_compile_many_sizes_at_once(trained):
    tiles = [np.zeros((1, side, side, 3), np.uint8) for side in (128, 128, 64, 128, 64, 128) * 2]
    for _ in range(3):
        shared = onnx_detector(trained / "model.onnx", "auto", cached=False).shared
        with ThreadPoolExecutor(4) as pool:
            assert [len(x[0][0]) for x in pool.map(shared, tiles, timeout=60)][1:3] == [336, 84]


def test_weights_in_half_precision(trained, scenes, tmp_path):
    whole, half = trained / "best.safetensors", aslant.export(trained, tmp_path / "m.safetensors")
    assert half.stat().st_size < 0.55 * whole.stat().st_size
    first, second = (aslant.evaluate(scenes, x, precision="fp32").map75 for x in (whole, half))
    assert first == pytest.approx(second, abs=1)
    with pytest.raises(aslant.AslantError, match="model itself"):
        aslant.export(half, half)


def test_info(trained, command):
    exported, stored = (
        json.loads(command("info", path, "--json")[1])
        for path in (trained, trained / "best.safetensors")
    )
    assert exported == stored
    assert stored["classes"] == ["barge", "ship"]
    assert stored["parameters"] > stored["backbone_parameters"] > 0
    assert "terms" in json.loads(command("info", "mihe-t", "--json")[1])
    listed = [line.split()[0] for line in command("info")[1].splitlines() if line]
    assert listed == ["trained", *BUNDLED, "preset", *PRESETS]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("predict nowhere.png --model MODEL -o x.csv", "nowhere.png does not exist"),
        ("predict IMAGES --model MODEL -o x.xyz", "Cannot tell a format"),
        ("predict IMAGES --model MODEL -o x.csv --classes shp", "Did you mean 'ship'"),
        ("predict IMAGES --model MODEL -o x.csv --min-score 50", "from 0 to 1"),
        ("predict IMAGES --model mihe-t -o x.csv", "no trained weights"),
        ("predict IMAGES --model junk.onnx -o x.csv", "junk.onnx is damaged"),
        ("predict IMAGES --model junk.safetensors -o x.csv", "junk.safetensors is damaged"),
        ("predict IMAGES --model foreign.safetensors -o x.csv", "not an Aslant model"),
        ("predict IMAGES --model hollow.safetensors -o x.csv", "do not fit"),
        ("predict IMAGES --model later.safetensors -o x.csv", "format 99"),
        ("predict IMAGES --model MODEL", "--output"),
        ("train DATA --model skynet-r81 -o run", "Did you mean 'skynet-r18'"),
        ("train DATA --model mihe-t -o run --set bach=2", "Did you mean 'batch'"),
        ("train DATA --model mihe-t -o run --set backbone=nonet", "Unknown backbone"),
        ("train DATA --model mihe-t -o run --device tpu", "no device 'tpu'"),
        ("train DATA --model mihe-t -o run --recipe none.toml", "none.toml"),
        ("train . --model mihe-t -o run", "Found no labels"),
        ("evaluate DATA", "either a model"),
        ("evaluate DATA --model MODEL --split test", "train, val"),
        ("export MODEL -o m.pt", "must end in .onnx"),
        ("predict IMAGES --model aeriel -o x.csv", "aerial, sar-ships"),
        ("train DATA --model aeriel -o run", "Did you mean 'aerial'"),
        ("train DATA -o run --set classes=shp,barge", "Did you mean 'ship'"),
    ],
)
def test_a_mistake_gets_one_message(line, message, trained, scenes, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    for name in ("junk.onnx", "junk.safetensors"):
        (tmp_path / name).write_text("not a model")
    real = read_description(trained / "best.safetensors")
    for name, text in {"foreign": None, "hollow": real, "later": '{"format": 99}'}.items():
        save_file({"x": torch.zeros(1)}, f"{name}.safetensors", text and {"aslant": text})
    places = {"MODEL": trained, "DATA": scenes, "IMAGES": scenes / "val" / "images"}
    code, out, err = command(*(places.get(word, word) for word in line.split()))
    assert (code, out, err.count("Error:")) == (2, "", 1)
    assert message in err
    assert not (tmp_path / "x.csv").exists()
