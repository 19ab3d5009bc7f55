"""Drawing 1024x1024 crops from a set of DOTA's size, with 2 GB of images in memory"""

import os
import sys
import time
from pathlib import Path

import cv2
import numpy as np

import aslant
from aslant.synthetic import render
from benchmarks.measuring import header, process, row

NEEDS = ()
# The side of a scene, and how many have it: 2,806 scenes and 11 gigapixels
SIDES = {800: 700, 1200: 900, 2000: 750, 3000: 250, 4000: 188, 6000: 14, 13_000: 3, 20_000: 1}


def generate(folder, share):
    """PNGs in DOTA's layout. Those of one size are links to one file, but each is decoded."""
    (pixels, drawn), number = render(), 0
    for name in ("images", "labelTxt"):
        (folder / name).mkdir(parents=True)
    for side, count in SIDES.items():
        across = -(-side // 720)
        cv2.imwrite(
            original := folder / "original.png",
            np.tile(pixels[:, :720], (across, across, 1))[:side, :side],
        )
        quads = np.concatenate([drawn.corners[::8] + 720 * i for i in range(across)])
        quads = quads[(quads.max((1, 2)) < side) & (quads.min((1, 2)) > 0)]
        text = "".join(f"{' '.join(f'{v:.1f}' for v in x.ravel())} ship 0\n" for x in quads)
        for _ in range(max(1, round(share * count))):
            os.link(original, folder / "images" / f"P{number:04}.png")
            (folder / "labelTxt" / f"P{number:04}.txt").write_text(text)
            number += 1
        original.unlink()


def draw(folder):
    from aslant.training.decoded import decoded
    from aslant.training.recipe import Recipe
    from aslant.training.sampling import Crops

    data, start = aslant.read_dataset(folder), time.perf_counter()
    crops = Crops(data, Recipe(crop=1024, batch=8), 1)
    with decoded(crops.patches, 2e9, Path(folder, ".decoded")):
        ready = time.perf_counter()
        for step in range(100):
            crops[step]
        rate = 800 / (time.perf_counter() - ready)
    pixels = sum(x.raster.width * x.raster.height for x in data)
    print(len(data), f"{pixels / 1e9:.1f}", f"{ready - start:.0f}", f"{rate:.0f}")


def run(setting):
    header("Scenes", "Gigapixels", "Decoding, s", "Crops/s in one process", "Peak MB")
    for share in (0.1, 1):
        if not (folder := setting.work / f"large-set-{share}").exists():
            generate(folder, share)
        done = process(sys.executable, "-m", "benchmarks.large_sets", folder)
        row(*done.output.split(), f"{done.megabytes:.0f}")


if __name__ == "__main__":
    draw(sys.argv[1])
