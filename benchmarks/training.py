"""Training steps on hrsc, drawing the crops included"""

import itertools

import torch

import aslant
from aslant.presets import PRESETS
from aslant.training.decoded import decoded
from aslant.training.learner import Learner
from aslant.training.recipe import resolve
from aslant.training.sampling import Crops
from benchmarks.inputs import untrained
from benchmarks.measuring import header, row, seconds

NEEDS = ("data",)


def step_seconds(preset, data, work):
    recipe = resolve(PRESETS[preset])[1]
    crops, steps = Crops(data, recipe, 0.45), itertools.count()
    learner = Learner(untrained(preset, classes=1), recipe, torch.device("cpu"))
    with decoded(crops.patches, 4e9, work / "decoded"):
        return seconds(lambda: learner.step(crops[step := next(steps)], step, 0), 9, 3), recipe


def run(setting):
    data = aslant.read_dataset(setting.data / "hrsc", "val")
    header("Preset", "Batch", "s a step", "Megapixels/s")
    for preset in ("swift-n", "swift-s", "mihe-t", "mihe-r18", "skynet-r18", "retinanet-r18"):
        time, recipe = step_seconds(preset, data, setting.work)
        batch, pixels = f"{recipe.batch} x {recipe.crop}²", recipe.batch * recipe.crop**2
        row(f"`{preset}`", batch, f"{time:.2f}", f"{pixels / 1e6 / time:.1f}")
