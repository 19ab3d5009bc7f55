"""From files to detections, as whole processes"""

import aslant
from benchmarks.inputs import mosaic
from benchmarks.measuring import command, header, peer, row
from benchmarks.networks import peer_export

NEEDS = ("data", "model", "peer")


def run(setting):
    photos, out = setting.data / "hrsc" / "images" / "train", setting.work / "found.csv"
    # The peer shrinks each photo to one size: the one that our scale gives a typical photo.
    side = 32 * round(1170 * aslant.info(setting.model)["scale"] / 32)
    small, large = (peer_export(setting, "yolo11n-obb", x) for x in (side, 1024))
    one = min(photos.iterdir())
    header("Input", "Aslant, s", "MB", "Peer", "Peer, s", "MB", "Ratio")
    for title, ours, name, theirs in (
        ("one photo", [one], "Ultralytics", ["photos", small, one, side]),
        ("615 photos", [photos], "Ultralytics", ["photos", small, photos, side]),
        (
            "105-megapixel GeoTIFF",
            [mosaic(setting), "--scale=1"],
            "SAHI",
            ["scene", large, mosaic(setting)],
        ),
    ):
        a = command("predict", *ours, "--model", setting.model, "-o", out, repeats=3)
        b = peer(setting, *theirs, repeats=3)
        cells = (
            f"{a.seconds:.2f}",
            f"{a.megabytes:.0f}",
            name,
            f"{b.seconds:.1f}",
            f"{b.megabytes:.0f}",
        )
        row(title, *cells, f"{b.seconds / a.seconds:.1f}x")
