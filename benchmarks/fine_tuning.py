"""Five minutes on 20 images of something new, from `aerial` and from scratch"""

from dataclasses import replace

import aslant
from benchmarks.measuring import command, header, row

NEEDS = ("data",)
NEW = ("airport", "golffield")


def radar(data):
    whole = aslant.read_dataset(data / "ssdd", "train")
    return whole.split((20, len(whole) - 20), seed=1)[0], aslant.read_dataset(data / "ssdd", "test")


def optical(data):
    """Every other image that has those classes, made up to 20 with some that have none."""
    whole = aslant.read_dataset(data / "dior").with_classes(NEW)
    full, empty = ([x for x in whole if bool(len(x.objects)) == has] for has in (True, False))
    taken = {x.path for x in (full[::2] + empty[::7])[:20]}
    parts = (tuple(x for x in whole if (x.path in taken) == few) for few in (True, False))
    return [replace(whole, samples=part) for part in parts]


def run(setting):
    header("Task", "From", "AP50", "AP75")
    for task in (radar, optical):
        (few, rest), folder = task(setting.data), setting.work / f"twenty-{task.__name__}"
        if not folder.exists():
            aslant.convert(few, folder, "yolo")
        for model in ("aerial", "swift-n"):
            run = folder.with_name(f"{folder.name}-{model}")
            command("train", folder, "--model", model, "--time", "5m", "-o", run, "--resume")
            scores = aslant.evaluate(rest, run)
            row(task.__name__, f"`{model}`", f"{scores.map50:.1f}", f"{scores.map75:.1f}")
