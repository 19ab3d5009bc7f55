"""Average precision."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

import numpy as np

from aslant.errors import AslantError
from aslant.evaluation.matching import Matches, match
from aslant.labels.detections import Detections

LOWEST_SCORE = 0.01  # AP needs the weak detections too

_THRESHOLDS = [percent / 100 for percent in range(50, 100, 5)]
_VOC07_RECALLS = np.arange(0, 1.1, 0.1)  # as the official kit has them, rounding included

_log = logging.getLogger(__name__)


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
    classes: dict[str, ClassScores]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def average_precision(matches: Matches, threshold: float) -> tuple[float, float]:
    """The VOC07 and the VOC12 AP, in percent, for overlaps above `threshold`."""
    true = matches.outcomes(threshold)
    hits = np.cumsum(true)
    precision = hits / np.arange(1, len(hits) + 1)
    envelope = np.maximum.accumulate(precision[::-1])[::-1]
    reached = np.searchsorted(hits / matches.positives, _VOC07_RECALLS)
    voc07 = np.append(envelope, 0)[reached].mean()
    return 100 * float(voc07), 100 * float(envelope[true].sum()) / matches.positives


def score(truth: Sequence[Detections], found: Sequence[Detections]) -> Scores:
    """Score the detections of some images against the same images' objects."""
    classes = {}
    for name, matches in match(truth, found).items():
        if matches.positives:
            voc07, voc12 = zip(*(average_precision(matches, t) for t in _THRESHOLDS), strict=True)
            at75 = voc12[_THRESHOLDS.index(0.75)]
            counts = matches.positives, len(matches.iou)
            classes[name] = ClassScores(voc07[0], voc12[0], at75, fmean(voc12), *counts)
        elif len(matches.iou):
            _log.warning("No object is labelled %r, so its detections are not scored.", name)
    if not classes:
        raise AslantError("The labels hold no objects to score against. Check the split.")
    rows = classes.values()
    return Scores(
        fmean(row.ap50_voc07 for row in rows),
        fmean(row.ap50 for row in rows),
        fmean(row.ap75 for row in rows),
        fmean(row.ap50_95 for row in rows),
        classes,
    )
