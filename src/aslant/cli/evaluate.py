import json
from pathlib import Path

import aslant
from aslant.cli.options import READING, RUNNING, Json, Reading, Running, print_table


def print_scores(scores: aslant.Scores) -> None:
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
    model: list[str] | None = None,
    predictions: list[Path] | None = None,
    split: str | None = None,
    as_json: Json = False,
    report: Path | None = None,
    recipe: Path | None = None,
    reading: Reading = READING,
    running: Running = RUNNING,
) -> None:
    """Score a model or its predictions by the DOTA protocol. Given two, compare them.

    Args:
        data: A data set's folder, its data.yaml, or a label file.
        model: aerial, sar-ships, a run folder, an .onnx file or a .safetensors file.
        predictions: A folder of Task1_<class>.txt files, or another output of 'aslant predict'.
        split: By default val, or everything where the data has no splits.
        report: Also write this .html page, which explains the scores.
        recipe: Read the data with this recipe's class map and sources.
    """
    from aslant.api.scoring import judge

    options = {"split": split, "report": report, "recipe": recipe, **running.keywords()}
    scores, gap = judge(data, model or [], predictions or [], source=reading.keywords(), **options)
    if as_json:
        first, *second = (x.to_dict() for x in scores)
        both = {"first": first, "second": second[0], "difference": gap._asdict()} if gap else None
        print(json.dumps(both or first, indent=2))
        return
    for name, own in zip([*(model or []), *(predictions or [])], scores, strict=True):
        print(f"{name}\n" if gap else "", end="")
        print_scores(own)
        print(f"Best F1 {own.f1:.2f}, from a score of {own.threshold:.3f}" + "\n" * bool(gap))
    if gap:
        print(
            f"AP50 of the second less the first: {gap.map50:+.2f}, "
            f"95 % interval {gap.low:+.2f} to {gap.high:+.2f}"
        )
