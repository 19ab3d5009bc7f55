"""Accuracy against latency on hrsc, each model at its own scale"""

from functools import partial

import aslant
from aslant.reports.study import Result, plot_trade_off
from benchmarks.measuring import header, row, seconds

NEEDS = ("data", "runs")


def run(setting):
    data = aslant.read_dataset(setting.data / "hrsc", "val")
    photo = sorted((x.raster for x in data), key=lambda x: x.width * x.height)[len(data) // 2]
    pixels, results = photo.read(), {}
    for file in sorted(setting.runs.rglob("model.onnx")):
        # A study's seeds are one point.
        folder = file.parents[file.parent.name.startswith("seed-")]
        name, detector = " ".join(folder.relative_to(setting.runs).parts), aslant.load(file)
        if name not in results:
            took = 1e3 * seconds(partial(detector.predict, pixels), repeats=21, warm=3)
            results[name] = Result(name, {}, {}, took)
        scores = detector.evaluate(data)
        results[name].ap50.append(scores.map50)
        results[name].ap75.append(scores.map75)
    header("Model", f"ms for {photo.width}x{photo.height}", "AP50", "AP75")
    for x in results.values():
        by_seed = (", ".join(f"{ap:.1f}" for ap in scores) for scores in (x.ap50, x.ap75))
        row(x.name, f"{x.milliseconds:.1f}", *by_seed)
    plot_trade_off(list(results.values()), setting.runs / "accuracy-latency.png", "a photo")
