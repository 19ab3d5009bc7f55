import json
from pathlib import Path

import aslant
from aslant.cli.options import Device, Json, Precision, Scale, print_table


def print_scores(scores: "aslant.Scores") -> None:
    def percent(*values: float) -> list[str]:
        return [f"{value:.2f}" for value in values]

    rows = [["class", "objects", "AP50 VOC07", "AP50", "AP75", "AP50:95"]]
    for name, c in scores.classes.items():
        rows.append([name, str(c.objects), *percent(c.ap50_voc07, c.ap50, c.ap75, c.ap50_95)])
    means = percent(scores.map50_voc07, scores.map50, scores.map75, scores.map50_95)
    print_table([*rows, ["mean", "", *means]])


def evaluate(
    data: Path,
    /,
    *,
    model: str | None = None,
    predictions: Path | None = None,
    split: str | None = None,
    as_json: Json = False,
    scale: Scale = None,
    device: Device = "cpu",
    precision: Precision = "auto",
) -> None:
    """Score a model or its predictions by the DOTA protocol.

    Args:
        data: A DOTA or YOLO-OBB data set. For predictions, a labelTxt folder is enough.
        model: A run folder, an .onnx file or a .safetensors file.
        predictions: A folder of Task1_<class>.txt files, or a CSV file from 'aslant predict'.
        split: By default val, or everything where the data has no splits.
    """
    detector = aslant.load(model, device=device, precision=precision) if model else None
    scores = aslant.evaluate(data, detector, predictions=predictions, split=split, scale=scale)
    if as_json:
        print(json.dumps(scores.to_dict(), indent=2))
    else:
        print_scores(scores)
