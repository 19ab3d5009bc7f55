"""Five minutes on 20 radar images, from `aerial` and from scratch, scored on ssdd test"""

import aslant
from benchmarks.measuring import command, header, row

NEEDS = ("data",)


def run(setting):
    data, few = setting.data / "ssdd", setting.work / "twenty"
    if not few.exists():
        whole = aslant.read_dataset(data, "train")
        aslant.convert(whole.split((20, len(whole) - 20), seed=1)[0], few, "yolo", split=(9, 1))
    header("From", "AP50", "AP75")
    for model in ("aerial", "swift-n"):
        run = setting.work / f"twenty-{model}"
        command("train", few, "--model", model, "--time", "5m", "-o", run, "--resume")
        scores = aslant.evaluate(data, run, split="test")
        row(f"`{model}`", f"{scores.map50:.1f}", f"{scores.map75:.1f}")
