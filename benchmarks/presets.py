"""Each preset's training step on 2 x 512² pixels, its export, and one 1024x1024 image"""

from functools import partial

import cv2
import torch

import aslant
from aslant.imagery.raster import Raster
from aslant.labels.dataset import Sample
from aslant.presets import PRESETS
from aslant.synthetic import render
from aslant.training.learner import Learner
from aslant.training.recipe import resolve
from aslant.training.sampling import Crops
from benchmarks.inputs import exported, tile, untrained
from benchmarks.measuring import command, header, row, seconds

NEEDS = ()


def run(setting):
    pixels, drawn = render()
    classes, image = tuple(map(str, range(15))), setting.work / "tile.png"
    found = aslant.Detections.from_boxes(drawn.boxes, drawn.labels, classes, raster=Raster(pixels))
    data = aslant.Dataset("rendered", classes, (Sample(found),))
    cv2.imwrite(image, tile()[0])
    header("Preset", "Step, s", "Export, s", "`predict` in Python, s", "Command, s", "Peak MB")
    for preset, settings in PRESETS.items():
        torch.manual_seed(0)
        recipe = resolve(settings | {"crop": 512, "batch": 2, "pretrained": False})[1]
        network, batch = untrained(preset), Crops(data, recipe, 1)[0]
        step = seconds(partial(Learner(network, recipe, torch.device("cpu")).step, batch, 0, 0), 1)
        export = seconds(partial(exported, setting, preset, network.eval()), 1, warm=0)
        path = setting.work / f"{preset}.onnx"
        # Untrained weights give scores that mean nothing, so none is kept.
        inside = seconds(partial(aslant.load(path).predict, image, min_score=1), 1)
        out = setting.work / "a.csv"
        whole = command("predict", image, "--model", path, "--min-score=1", "-o", out)
        times = (f"{x:.2f}" for x in (step, export, inside, whole.seconds))
        row(f"`{preset}`", *times, f"{whole.megabytes:.0f}")
