"""Average precision."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

import numpy as np

from aslant.errors import AslantError
from aslant.evaluation.matching import Matching
from aslant.geometry.boxes import Flags, Floats
from aslant.labels.dataset import Sample
from aslant.labels.detections import Detections

LOWEST_SCORE = 0.01  # AP needs the weak detections too

_THRESHOLDS = [percent / 100 for percent in range(50, 100, 5)]
_VOC07_RECALLS = np.arange(0, 1.1, 0.1)  # as the official kit has them, rounding included
_KINDS = "ap50_voc07", "ap50", "ap75", "ap50_95"


@dataclass(frozen=True)
class ClassScores:
    """Percentages, by the area under the precision envelope (VOC12) unless named otherwise."""

    ap50_voc07: float
    ap50: float
    ap75: float
    ap50_95: float
    objects: int  # not counting the difficult ones
    detections: int


@dataclass(frozen=True)
class Scores:
    """Percentages: the means over the classes that have objects, and each such class's own."""

    map50_voc07: float
    map50: float
    map75: float
    map50_95: float
    threshold: float  # the score from which F1 is highest
    f1: float
    classes: dict[str, ClassScores]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def curve(true: Floats | Flags, counts: Floats | Flags, positives: float) -> tuple[Floats, Floats]:
    """Recall and the precision envelope after each detection. Flags may be weights instead."""
    hits = np.cumsum(true, dtype=np.float64)
    precision = hits / np.maximum(np.cumsum(counts, dtype=np.float64), 1)
    return hits / positives, np.maximum.accumulate(precision[::-1])[::-1]


def area_under(recall: Floats, envelope: Floats) -> float:
    """The VOC12 AP, in percent."""
    return 100 * float((np.diff(recall, prepend=0) * envelope).sum())


def best_threshold(matching: Matching) -> tuple[float, float]:
    """The score from which F1 at IoU 0.5, over all classes, is highest; and that F1 in percent."""
    true, counts = matching.outcomes(0.5)
    counts &= np.isin(matching.detections.labels, list(matching.by_class))
    scores = np.append(matching.detections.scores[counts], 0)
    if not true.any():
        return 0.5, 0.0
    positives = (~matching.objects.difficult).sum()
    f1 = 2 * np.cumsum(true[counts]) / (positives + np.arange(1, len(scores)))
    last = int((f1 * np.append(scores[1:-1] < scores[:-2], True)).argmax())  # ties stay together
    return float(scores[last : last + 2].mean()), 100 * float(f1[last])


def summarise(matching: Matching) -> Scores:
    if not matching.by_class:
        raise AslantError("The labels hold no objects to score against. Check the split.")
    outcomes = list(map(matching.outcomes, _THRESHOLDS))
    positives = np.bincount(matching.objects.labels[~matching.objects.difficult])
    classes = {}
    for label, rows in matching.by_class.items():
        curves = [curve(true[rows], counts[rows], positives[label]) for true, counts in outcomes]
        areas = [area_under(*points) for points in curves]
        recall, envelope = curves[0]
        voc07 = 100 * float(np.append(envelope, 0)[np.searchsorted(recall, _VOC07_RECALLS)].mean())
        classes[matching.classes[label]] = ClassScores(
            *(voc07, areas[0], areas[_THRESHOLDS.index(0.75)], fmean(areas)),
            objects=int(positives[label]),
            detections=len(rows),
        )
    means = (fmean(getattr(x, key) for x in classes.values()) for key in _KINDS)
    return Scores(*means, *best_threshold(matching), classes)  # type: ignore[arg-type, call-arg]


def score(truth: Iterable[Sample], found: Sequence[Detections]) -> Scores:
    """Score the detections of some images against the same images' objects."""
    return summarise(Matching(truth, found))
