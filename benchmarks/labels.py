"""Scoring, checking and converting"""

import shutil
from functools import partial

import numpy as np

import aslant
from benchmarks.measuring import command, header, row, seconds

NEEDS = ("data",)


def tenfold(results, folder):
    """Ten jittered copies of each detection."""
    rng = np.random.default_rng(0)
    copies = [found[np.arange(len(found)).repeat(10)] for found in aslant.read_predictions(results)]
    moved = [
        aslant.Detections.from_corners(
            x.corners + rng.normal(0, 2, (len(x), 1, 2)),
            *(x.labels, x.classes),
            scores=x.scores * rng.random(len(x)),
            image=x.image,
        )
        for x in copies
    ]
    aslant.write(moved, folder, "dota")
    return folder


def run(setting):
    labels, results = (setting.data / "dota-scoring" / name for name in ("labelTxt", "Task1"))
    many, report = tenfold(results, setting.work / "tenfold"), setting.work / "report.html"
    hrsc, out = setting.data / "hrsc", setting.work / "converted"

    def score(path, **options):
        flags = [f"--{key}={value}" for key, value in options.items()]
        call = partial(aslant.evaluate, labels, predictions=path, **options)
        return call, ["evaluate", labels, "--predictions", path, *flags]

    def convert():
        aslant.convert(hrsc, out, "coco")
        shutil.rmtree(out)

    header("Job", "In Python, s", "As a command, s", "Peak MB")
    for title, (call, line) in {
        "score 74,636 detections": score(results),
        "score ten times as many": score(many),
        "score 74,636, with the report": score(results, report=report),
        "`check` `hrsc`": (
            partial(aslant.check, hrsc),
            ["check", hrsc, "--sheet", setting.work / "s.jpg"],
        ),
        "`convert` `hrsc` to COCO": (convert, ["convert", hrsc, "--to=coco", "-o", out]),
    }.items():
        inside, whole = seconds(call, 3), command(*line, repeats=1 if "-o" in line else 3)
        row(title, f"{inside:.2f}", f"{whole.seconds:.2f}", f"{whole.megabytes:.0f}")
    shutil.rmtree(out)
    row("`aslant --help`", "", f"{command('--help', repeats=5).seconds:.2f}", "")
