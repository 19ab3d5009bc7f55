"""Scoring one model or set of predictions, or two against each other."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from os import PathLike as _PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from aslant.errors import AslantError
from aslant.evaluation.analysis import Difference, difference
from aslant.evaluation.matching import Matching, align
from aslant.evaluation.precision import Scores, summarise
from aslant.files import PathLike
from aslant.labels.dataset import Dataset
from aslant.labels.detections import Detections
from aslant.labels.reading import Collection, read_predictions
from aslant.training.recipe import read_recipe, resolve

if TYPE_CHECKING:
    from aslant.inference.detector import Detector

Predictions = PathLike | Iterable[Detections]


class Comparison(NamedTuple):
    first: Scores
    second: Scores
    difference: Difference


@contextmanager
def _warnings() -> Iterator[list[logging.LogRecord]]:
    """What is logged meanwhile, for the report to repeat."""
    log, handler = logging.getLogger("aslant.evaluation"), BufferingHandler(1000)
    log.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        log.removeHandler(handler)


def _detect(
    data: Dataset, model: "PathLike | Detector", options: dict[str, Any]
) -> tuple[str, list[Detections]]:
    from aslant.inference.loading import load

    if not isinstance(model, str | _PathLike):
        return model.spec.name, model.detect(data, **options)
    loading = {key: options[key] for key in ("device", "precision") if key in options}
    rest = {key: value for key, value in options.items() if key not in loading}
    return str(model), load(model, **loading).detect(data, **rest)


def _read(data: Dataset, predictions: Predictions) -> tuple[str, list[Detections]]:
    if not isinstance(predictions, str | _PathLike):
        return "predictions", align(data, predictions)
    # A layer or a YOLO folder needs the images to make sense of it, and the labels have them.
    folders = {sample.path.parent for sample in data if sample.path}
    images = folders.pop() if len(folders) == 1 else None
    return str(predictions), align(data, read_predictions(predictions, images=images))


def judge(
    data: PathLike | Dataset,
    models: Sequence["PathLike | Detector"],
    predictions: Sequence[Predictions],
    *,
    split: str | None = None,
    report: PathLike | None = None,
    recipe: PathLike | None = None,
    source: dict[str, Any] | None = None,
    **options: Any,
) -> tuple[list[Scores], Difference | None]:
    if not 1 <= len(models) + len(predictions) <= 2:
        raise AslantError("Give either a model (--model) or predictions (--predictions), or two.")
    if report and Path(report).suffix.lower() != ".html":
        raise AslantError(f"The report {report} must end in .html.")
    if not isinstance(data, Dataset):
        settings = resolve(read_recipe(Path(recipe)) if recipe else {})[1]
        collection = Collection(data, settings.source(Path(data), **source or {}))
        data = collection.get(split := split or collection.scored_split)
        data = data.with_classes(settings.classes) if settings.classes else data
    with _warnings() as notes:
        found = [_detect(data, x, options) for x in models] + [_read(data, x) for x in predictions]
        matchings = [Matching(data, images) for _, images in found]
    scores = list(map(summarise, matchings))
    gap = difference(*matchings) if len(matchings) == 2 else None
    if report:
        from aslant.reports.evaluation import write_report

        results = list(zip((name for name, _ in found), matchings, scores, strict=True))
        title = f"{data.name} {split or ''}".strip()
        write_report(title, results, gap, [note.getMessage() for note in notes], Path(report))
    return scores, gap


def evaluate(
    data: PathLike | Dataset,
    model: "PathLike | Detector | None" = None,
    *,
    predictions: Predictions | None = None,
    **options: Any,
) -> Scores:
    """Score a model, or ready predictions, by the DOTA protocol.

    `split` defaults to "val" where the data has splits, and otherwise to all of it. `report` names
    a page to write. `source` holds `read_dataset`'s keywords, and `recipe` may too. The other
    keywords are those of `load` and `Detector.predict`.
    """
    if (model is None) == (predictions is None):
        raise AslantError("Give either a model or predictions.")
    models, ready = ([] if x is None else [x] for x in (model, predictions))
    return judge(data, models, ready, **options)[0][0]  # type: ignore[arg-type]


def compare(
    data: PathLike | Dataset,
    *,
    models: Sequence["PathLike | Detector"] = (),
    predictions: Sequence[Predictions] = (),
    **options: Any,
) -> Comparison:
    """Score two models or sets of predictions, models first. The keywords are `evaluate`'s."""
    if len(models) + len(predictions) != 2:
        raise AslantError("Give two to compare: models, predictions, or one of each.")
    (first, second), gap = judge(data, models, predictions, **options)
    assert gap is not None
    return Comparison(first, second, gap)
