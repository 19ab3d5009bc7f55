"""The papers' networks, exported and in plain torch, on one 1024x1024 tile"""

from functools import partial
from unittest.mock import patch

import torch
import torch.nn.functional as F

import aslant
from aslant.networks.mixer import HEA, MCI
from benchmarks.inputs import exported, tile, untrained
from benchmarks.measuring import header, row, seconds

NEEDS = ()


def literal_mci(self, x):
    local = self.local(x)
    return self.fuse(local + sum(branch(local) for branch in self.branches))


def literal_hea(self, x):
    side = self.window.shape[-1]
    return self.layers(F.avg_pool2d(x, side, 1, side // 2))


def run(setting):
    pixels = tile()
    header("Preset", "torch fp32, s", "Exported, s", "Ratio", "Exported in fp32, s", "Ratio")
    for preset in ("mihe-s", "skynet-r50"):
        torch.manual_seed(0)
        network = untrained(preset)
        with torch.no_grad():  # statistics that keep random weights' activations in range
            for _ in range(30):
                network.features(torch.from_numpy(pixels[:, :128, :128]))
        path = exported(setting, preset, network.eval())
        with (
            torch.no_grad(),
            patch.object(MCI, "forward", literal_mci),
            patch.object(HEA, "forward", literal_hea),
        ):
            plain = seconds(partial(network, torch.from_numpy(pixels)), 3)
        cells = []
        for precision in ("auto", "fp32"):
            ours = seconds(partial(aslant.load(path, precision=precision).runtime, pixels), 3)
            cells += [f"{ours:.2f}", f"{plain / ours:.1f}x"]
        row(f"`{preset}`", f"{plain:.2f}", *cells)
