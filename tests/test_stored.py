"""What earlier releases wrote, in `stored/`, still opens whole. Never write those files anew."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from vessels import render

import aslant
from aslant.training import runs
from aslant.training.recipe import read_recipe, resolve

FOLDERS = sorted(Path(__file__).with_name("stored").iterdir())
each_format = pytest.mark.parametrize("folder", FOLDERS, ids=lambda path: path.name)


@each_format
@pytest.mark.parametrize("name", ["model.onnx", "best.safetensors"])
def test_a_model_finds_what_it_found(folder, name):
    pixels, expected = render(256, np.random.default_rng(0))[0], np.loadtxt(folder / "found.txt")
    found = aslant.load(folder / name, precision="fp32").predict(pixels, min_score=0.01)[:8]
    columns = np.column_stack([found.boxes[:, :4], found.scores, found.labels])
    assert columns == pytest.approx(expected, abs=0.01)


@each_format
def test_a_checkpoint_resumes_under_its_recipe(folder, scenes, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(runs, "export_onnx", lambda network: b"")
    shutil.copy(folder / "checkpoint.safetensors", tmp_path)
    with caplog.at_level("INFO", "aslant"):
        aslant.train(scenes, output=tmp_path, recipe=folder / "recipe.toml", resume=True)
    assert "from step 200" in caplog.text
    before, after = (resolve(read_recipe(x / "recipe.toml")) for x in (folder, tmp_path))
    assert before == after
    old, new = (aslant.evaluate(scenes, x / "best.safetensors").map50 for x in (folder, tmp_path))
    assert new > 0.7 * old > 10
