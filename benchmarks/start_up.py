"""The bundled `aerial` model, as whole processes"""

import os
import tempfile

import cv2

from benchmarks.inputs import mosaic, tile
from benchmarks.measuring import command, header, row

NEEDS = ()


def run(setting):
    image, out = setting.work / "tile.png", setting.work / "found.gpkg"
    cv2.imwrite(image, tile()[0, ..., ::-1])
    header("Command", "s", "Peak MB")
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        # Empty caches, for OpenVINO and for Numba, stand for a new install.
        new, other = (
            os.environ | {"XDG_CACHE_HOME": x, "NUMBA_CACHE_DIR": x} for x in (first, second)
        )
        lines = [
            (
                "the first `predict` ever, on 1024x1024 pixels",
                ["predict", image, "-o", out],
                new,
                1,
            ),
            ("the next", ["predict", image, "-o", out], new, 5),
            ("the first `demo` ever", ["demo", "-o", setting.work / "demo"], other, 1),
            ("`aslant --help`", ["--help"], new, 5),
        ]
        if setting.has("data"):
            lines.append(
                ("the 105-megapixel GeoTIFF", ["predict", mosaic(setting), "-o", out], new, 3)
            )
        for title, line, variables, repeats in lines:
            done = command(*line, env=variables, repeats=repeats)
            row(title, f"{done.seconds:.2f}", f"{done.megabytes:.0f}")
