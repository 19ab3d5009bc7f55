"""Time and memory as a scene grows, with every pixel at full size"""

from benchmarks.inputs import SIDE, mosaic, repeated
from benchmarks.measuring import command, header, row

NEEDS = ("data", "model")


def run(setting):
    header("Scene", "Gigapixels", "Objects", "s", "Megapixels/s", "Peak MB")
    for title, count, path in (
        ("tiled", 1, mosaic(setting)),
        ("VRT of it", 10, repeated(setting, 5, 2)),
        ("VRT of it", 100, repeated(setting, 10, 10)),
        ("striped", 1, mosaic(setting, tiled=False)),
        ("striped, 102,400 wide", 10, mosaic(setting, tiled=False, repeats=10)),
    ):
        out = setting.work / "found.gpkg"
        done = command("predict", path, "--scale=1", "--model", setting.model, "-o", out)
        pixels, objects = count * SIDE**2, int(done.output.split()[-1])
        speed = f"{done.seconds:.1f}", f"{pixels / 1e6 / done.seconds:.0f}"
        row(title, f"{pixels / 1e9:.1f}", f"{objects:,}", *speed, f"{done.megabytes:.0f}")
