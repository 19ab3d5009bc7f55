"""Swift and YOLO11n-obb, each trained from scratch for the same time, scored in int8"""

import json

import numpy as np

import aslant
from benchmarks.measuring import command, header, peer, row

NEEDS = ("data", "peer")


def run(setting):
    data, work = (
        setting.data / setting.dataset,
        setting.work / f"{setting.dataset}-{setting.minutes:g}m",
    )
    scored = "test" if setting.dataset == "ssdd" else "val"
    command("train", data, "--time", f"{setting.minutes}m", "-o", work / "swift", "--resume")
    ours = aslant.evaluate(data, work / "swift", split=scored)

    # The peer gets the same images for each purpose, at the size that our scale gives the median.
    parts = {name: aslant.read_dataset(data, name) for name in {"train", "val", scored}}
    for name, part in parts.items():
        if not (work / name).exists():
            aslant.convert(part, work / name, "yolo")
    folders = {name: str(work / name / "images" / "train") for name in parts}
    (work / "data.yaml").write_text(json.dumps({**folders, "names": parts["train"].classes}))
    longer = np.median([max(x.raster.width, x.raster.height) for x in parts["train"]])
    side = 32 * round(longer * aslant.info(work / "swift")["scale"] / 32)
    peer(setting, "train", work, side, setting.minutes, folders[scored])
    theirs = aslant.evaluate(data, predictions=work / "peer.csv", split=scored)

    header(f"`{setting.dataset}` {scored}, {setting.minutes:g} minutes", "AP50", "AP75")
    for name, scores in (("swift-n", ours), ("yolo11n-obb", theirs)):
        row(f"`{name}`", f"{scores.map50:.1f}", f"{scores.map75:.1f}")
