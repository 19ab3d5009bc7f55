"""Commands killed at random moments: a few times each, or 50 times with --thorough."""

import itertools
import multiprocessing
import random
import shutil
import sys
import time

import numpy as np
import pytest
from maps import geotiff, load_layer
from small import settings
from vessels import render, write_scenes

import aslant
from aslant.cli.app import run
from aslant.networks.weights import load_network

# Forked from a process that has done the importing, in which a kill would show nothing
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload([__name__, "aslant.training.runs", "onnxscript", "pyogrio"])


def main(line):
    sys.exit(run(line))


def attempt(line, limit=None):
    """Run a command for at most some seconds. Returns how long it took, or None if killed."""
    process = FORKS.Process(target=main, args=[list(map(str, line))])
    process.start()
    began = time.monotonic()
    process.join(limit)
    process.kill()
    process.join()
    assert process.exitcode in (0, -9)
    return None if process.exitcode else time.monotonic() - began


def content(path):
    """What a reader gets from an output; None if there is none to be read."""
    if (path / "UNFINISHED").exists():
        return None
    if path.is_dir():
        files = sorted(x for x in path.rglob("[!.]*") if x.is_file())
        return {x.relative_to(path): x.read_bytes() for x in files} or None
    if not path.exists() or path.suffix not in (".gpkg", ".shp", ".fgb"):
        return path.read_bytes() if path.exists() else None
    _, shapes, fields = load_layer(path)
    return [x.wkb for x in shapes], fields["class"].tolist(), fields["score"].tolist()


def kill_and_rerun(line, outputs, kills, folder):
    """`outputs` are names with their flags. Half the kills fall in a run's last third."""
    rng, whole, done = random.Random(0), {}, 0
    for name, *flags in itertools.cycle(outputs):
        full = [*line, *flags, "-o", out := folder / name]
        if name not in whole:
            whole[name] = attempt(full), content(out)
            shutil.rmtree(folder)
        seconds, right = whole[name]
        if took := attempt(full, seconds * rng.uniform(rng.choice([0, 0.67]), 1)):
            whole[name] = took, right
        else:
            done += 1
            if content(out) is None:
                attempt(full)
                assert not list(folder.rglob("*.draft"))
        assert content(out) == right
        shutil.rmtree(folder)
        if done == kills:
            return


def test_a_killed_prediction_leaves_all_or_nothing(trained, tmp_path, thorough):
    pixels = np.tile(render(1024, np.random.default_rng(0))[0], (5, 5, 1))
    line = "predict", geotiff(tmp_path / "a.tif", pixels, tiled=True), "--model", trained
    outputs = [["a.shp"], ["a", "--format=dota"], ["a.gpkg"], ["a.csv"], ["a.geojson"], ["a.html"]]
    kill_and_rerun(line, outputs, 50 if thorough else 2, tmp_path / "out")


def test_a_killed_conversion_leaves_all_or_nothing(tmp_path, thorough):
    write_scenes(tmp_path / "data", count=60, size=512, seed=0)
    outputs = [[x, f"--to={x}"] for x in ("yolo", "coco", "dota", "labelme", "label-studio")]
    outputs[1:1] = [["a.gpkg"], ["tiles", "--to=dota", "--tile=320"], ["a.csv"]]
    kill_and_rerun(["convert", tmp_path / "data"], outputs, 50 if thorough else 2, tmp_path / "out")


@pytest.mark.timeout(3600)
def test_killed_training_resumes_to_the_same_model(scenes, tmp_path, thorough):
    options = settings("swift-n", steps=60, validations=3, checkpoint_seconds=0.3, int8=False)
    options |= {"stage_blocks": (0, 0, 0, 1)}  # quick to export
    line = ["train", scenes, "--resume", "-o", out := tmp_path / "run"]
    line += [f"--set={k}={','.join(map(str, np.ravel(v))).lower()}" for k, v in options.items()]
    files = "best.safetensors", "last.safetensors", "model.onnx"
    seconds, right = attempt(line), [(out / name).read_bytes() for name in files]
    rng, kills = random.Random(0), 0
    while kills < (50 if thorough else 2):
        shutil.rmtree(out)
        for _ in range(5 if thorough else 2):  # several to a run, since each run ends in an export
            if attempt(line, seconds * rng.random() ** 2):
                break
            kills += 1
            for path in out.glob("[bl]*.safetensors"):
                load_network(path)
            if (out / "model.onnx").exists():
                aslant.load(out)
        attempt(line)
        assert [(out / name).read_bytes() for name in files] == right
        assert not list(out.glob("*.draft"))
