"""Why a score is what it is: by size and shape, by class, by image, and against another model."""

import itertools
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from aslant.evaluation.matching import Matching, best_overlaps
from aslant.evaluation.precision import area_under, curve
from aslant.geometry.boxes import Flags, Floats, Ints

LENGTHS = (0, 16, 32, 64, 128, 256, np.inf)  # pixels
ASPECTS = (1, 1.5, 3, 6, 10, np.inf)

_RESAMPLES = 1000
_SQUARISH = 1.2  # below this aspect, a quarter turn is the same box


class Bin(NamedTuple):
    low: float
    high: float
    objects: int
    ap50: float | None


class Difference(NamedTuple):
    """The second's AP50 less the first's, in points, with its 95 % interval."""

    map50: float
    low: float
    high: float


def lengths(boxes: Floats) -> Floats:
    return boxes[:, 2]


def aspects(boxes: Floats) -> Floats:
    return np.asarray(boxes[:, 2] / np.maximum(boxes[:, 3], 1e-9)).clip(min=1)


def _mean_ap(
    matching: Matching, true: Floats | Flags, counts: Floats | Flags, wanted: Floats | Flags
) -> float | None:
    """Over the classes that have any of the wanted objects. All three may be weights."""
    objects = matching.objects
    positives = np.bincount(objects.labels, wanted * ~objects.difficult, len(matching.classes))
    areas = [
        area_under(*curve(true[rows], counts[rows], positives[label]))
        for label, rows in matching.by_class.items()
        if positives[label]
    ]
    return fmean(areas) if areas else None


def ap_by(
    matching: Matching, measure: Callable[[Floats], Floats], edges: Sequence[float]
) -> list[Bin]:
    """AP50 for each range of a measure. Objects and false alarms in other ranges do not count."""
    bins, sides = [], (matching.objects, matching.detections)
    values = [measure(side.boxes) for side in sides]
    for low, high in itertools.pairwise(edges):
        wanted, judged = ((x >= low) & (x < high) for x in values)
        ap50 = _mean_ap(matching, *matching.outcomes(0.5, wanted, judged), wanted)
        bins.append(Bin(low, high, int((wanted & ~matching.objects.difficult).sum()), ap50))
    return bins


def difference(first: Matching, second: Matching) -> Difference:
    """A paired bootstrap: both are scored on the same resamples of the images."""
    sides = [(side, *side.outcomes(0.5)) for side in (first, second)]

    def gap(weights: Floats) -> float:
        a, b = (
            _mean_ap(x, true * (own := weights[x.image]), counts * own, weights[x.object_image])
            for x, true, counts in sides
        )
        return np.nan if a is None or b is None else b - a

    images, rng = len(first.samples), np.random.default_rng(0)
    draws = (
        np.bincount(rng.integers(images, size=images), minlength=images) for _ in range(_RESAMPLES)
    )
    low, high = np.nanpercentile([gap(draw.astype(float)) for draw in draws], [2.5, 97.5])
    return Difference(gap(np.ones(images)), float(low), float(high))


class Errors:
    """What a user would see who kept the detections from `threshold` up."""

    def __init__(self, matching: Matching, threshold: float) -> None:
        self.matching = m = matching
        true, counts = m.outcomes(0.5)
        shown = m.detections.scores >= threshold
        counts &= np.isin(m.detections.labels, list(m.by_class))
        self.hits, self.false_alarms = (np.flatnonzero(x & shown & counts) for x in (true, ~true))
        found = np.bincount(m.target[self.hits], minlength=len(m.objects)) > 0
        missed = np.flatnonzero(~found & ~m.objects.difficult)
        # The worst misses are those that no detection, however weak, came near to finding.
        nearest = np.zeros(len(m.objects))
        np.maximum.at(
            nearest, m.target[m.target >= 0], (m.iou * m.detections.scores)[m.target >= 0]
        )
        self.misses = missed[np.lexsort((-m.objects.boxes[missed, 2], nearest[missed]))]

    def confusion(self) -> Ints:
        """Counts `[labelled, predicted]`; the last row and column are "nothing"."""
        m, size = self.matching, len(self.matching.classes)
        alarms, misses = self.false_alarms, self.misses
        iou, target = best_overlaps(
            m.detections.corners[alarms],
            m.objects.corners[misses],
            m.image[alarms],
            m.object_image[misses],
        )
        rows = np.flatnonzero(iou > 0.5)
        mistaken, first = np.unique(target[rows], return_index=True)
        labelled = np.full(len(alarms), size)
        labelled[rows[first]] = m.objects.labels[misses[mistaken]]
        table = np.zeros((size + 1, size + 1), np.int64)
        np.add.at(table, (m.detections.labels[self.hits],) * 2, 1)
        np.add.at(table, (labelled, m.detections.labels[alarms]), 1)
        np.add.at(table[:, size], m.objects.labels[np.delete(misses, mistaken)], 1)
        return table

    def angle_errors(self) -> Floats:
        """In degrees, for each hit."""
        m = self.matching
        objects = m.objects.boxes[m.target[self.hits]]
        period = np.where(aspects(objects) < _SQUARISH, 90, 180)
        turn = np.degrees(m.detections.boxes[self.hits, 4] - objects[:, 4])
        return np.asarray(np.abs((turn + period / 2) % period - period / 2))

    def counts(self) -> tuple[Ints, Ints]:
        """For each image: the objects that it has, and the number found."""
        m = self.matching
        labelled = m.object_image[~m.objects.difficult]
        found = m.image[np.concatenate([self.hits, self.false_alarms])]
        return np.bincount(labelled, minlength=len(m.samples)), np.bincount(
            found, minlength=len(m.samples)
        )
