"""Training and prediction on a GPU, beside plain eager fp32 and the peer"""

import json
import time

import cv2
import numpy as np
import torch

import aslant
from aslant.imagery.raster import Raster
from aslant.inference.torch_runtime import torch_detector
from aslant.labels.dataset import Sample
from aslant.presets import PRESETS
from aslant.synthetic import render
from aslant.training.decoded import decoded
from aslant.training.learner import Learner
from aslant.training.loop import batches
from aslant.training.recipe import resolve
from aslant.training.sampling import Crops
from aslant.training.team import Team
from benchmarks.inputs import untrained
from benchmarks.measuring import header, peer, row

NEEDS = ()
BATCHES = {"swift-n": 16, "oriented-rcnn-r50": 4, "skynet-r50": 4}


def rate(call, amount, seconds, warm=2):
    """How much of `amount` a call gets through each second, once it has warmed up."""
    for _ in range(warm if seconds > 1 else 1):
        call()
    start, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds:
        call()
        calls += 1
    return calls * amount / elapsed


def training(setting, preset, data, side, seconds, **changes):
    recipe = resolve(PRESETS[preset] | {"crop": side, "batch": BATCHES[preset]} | changes)[1]
    learner = Learner(untrained(preset), recipe, torch.device(setting.device))
    crops = Crops(data, recipe, 1)
    with decoded(crops.patches, 4e9, setting.work / "decoded"):
        drawn = batches(learner, crops, 0, Team())
        amount = recipe.batch * side**2 / 1e6
        # Enough steps to use up the batches that the workers drew ahead
        return rate(lambda: learner.step(next(drawn), 0, 0), amount, seconds, warm=30)


def predicting(setting, preset, scene, seconds, plain):
    device = torch.device(setting.device)
    detector = torch_detector(untrained(preset), device, "fp32" if plain else "auto")
    detector = aslant.Detector(detector.spec, detector.runtime) if plain else detector
    return rate(lambda: detector.predict(scene, min_score=0.9), scene[..., 0].size / 1e6, seconds)


def peer_rates(setting, data, scene, side, seconds):
    """YOLO11n-obb's training, and its own batches of ready-cut tiles in fp16."""
    if not setting.has("peer"):
        return "no --peer", "no --peer"
    if not (folder := setting.work / f"rendered-{side}").exists():
        aslant.convert(data, folder, "yolo", split=(15, 1))
    cv2.imwrite(path := setting.work / "rendered.bmp", scene)
    line = folder / "data.yaml", path, side, BATCHES["swift-n"], seconds, setting.device
    return [f"{x:.1f}" for x in json.loads(peer(setting, "rates", *line).output.splitlines()[-1])]


def run(setting):
    if setting.device != "cpu" and not torch.cuda.is_available():
        print("Not run: there is no CUDA device.")
        return
    # On a CPU it only shows that it runs.
    side, seconds, repeats = (1024, 3, (12, 8)) if setting.device != "cpu" else (128, 0.5, (1, 1))
    pixels, drawn = render()
    classes = tuple(map(str, range(15)))
    images = (
        aslant.Detections.from_boxes(
            drawn.boxes, drawn.labels, classes, raster=Raster(pixels, f"{i}.png")
        )
        for i in range(64)
    )
    data = aslant.Dataset("rendered", classes, tuple(map(Sample, images)))
    scene = np.tile(pixels, (*repeats, 1))[: 8 * side, : 8 * side]
    theirs = peer_rates(setting, data, scene, side, seconds)
    print(torch.cuda.get_device_name() if setting.device != "cpu" else "No GPU", "\n")
    header("Megapixels/s", "Aslant", "Compiled", "Eager fp32", "YOLO11n-obb")
    for preset in BATCHES:
        compiles = preset == "swift-n" and setting.device != "cpu"  # each takes up to a minute
        variants = {}, {"compile": True} if compiles else None, {"precision": "fp32"}
        cells = [
            "" if x is None else f"{training(setting, preset, data, side, seconds, **x):.1f}"
            for x in variants
        ]
        row(f"train `{preset}`", *cells, theirs[0] if preset == "swift-n" else "")
        fast, plain = (predicting(setting, preset, scene, seconds, x) for x in (False, True))
        row(
            f"predict `{preset}`",
            f"{fast:.1f}",
            "",
            f"{plain:.1f}",
            theirs[1] if preset == "swift-n" else "",
        )
