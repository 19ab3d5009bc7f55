"""Which labelled object each detection is judged against."""

import logging
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from aslant.errors import AslantError, few
from aslant.geometry.boxes import Flags, Floats, Ints
from aslant.geometry.overlap import overlaps
from aslant.labels.copies import whole_images
from aslant.labels.dataset import Sample, image_stem
from aslant.labels.detections import Detections

_log = logging.getLogger(__name__)


def align(truth: Iterable[Sample], found: Iterable[Detections]) -> list[Detections]:
    """Put predictions in the order of the labelled images, by name."""
    result = [sample.objects[:0] for sample in truth]
    place = {image_stem(objects.image): i for i, objects in enumerate(result)}
    if len(place) < len(result):
        raise AslantError("Some labelled images share a name, so predictions cannot be matched.")
    strangers, seen = set(), set()
    for objects in whole_images(found):
        stem = image_stem(objects.image)
        if stem in seen:
            raise AslantError(f"Two sets of predictions are for {stem!r}. Keep one.")
        seen.add(stem)
        if stem in place:
            result[place[stem]] = objects
        else:
            strangers.add(objects.image)
    if strangers:
        message = (
            f"The predictions name {len(strangers)} images that the labels do not: "
            f"{few(strangers)}. The labels have {few(place)}."
        )
        if len(strangers) == len(seen):
            raise AslantError(f"{message} Check the split and the names.")
        _log.warning("%s Those predictions are not scored.", message)
    return result


def _stack(images: Sequence[Detections], classes: Sequence[str]) -> tuple[Detections, Ints]:
    """All the images' objects under common classes, and the number of each one's image."""
    index = {name: i for i, name in enumerate(classes)}
    tables = {own: np.array([index[n] for n in own], int) for own in {x.classes for x in images}}
    stacked = Detections(
        np.concatenate([x.corners for x in images]),
        np.concatenate([tables[x.classes][x.labels] for x in images]),
        np.concatenate([x.scores for x in images]),
        np.concatenate([x.difficult for x in images]),
        tuple(classes),
    )
    return stacked, np.repeat(np.arange(len(images)), list(map(len, images)))


def best_overlaps(a: Floats, b: Floats, a_groups: Ints, b_groups: Ints) -> tuple[Floats, Ints]:
    """For each of `a`, its highest IoU in its group and with which of `b`: the first, or -1."""
    pairs = overlaps(a, b, a_groups, b_groups)
    iou, target = np.zeros(len(a)), np.full(len(a), len(b))
    np.maximum.at(iou, pairs.first, pairs.iou)
    best = pairs.iou == iou[pairs.first]
    np.minimum.at(target, pairs.first[best], pairs.second[best])
    return iou, np.where(iou > 0, target, -1)


class Matching:
    """All detections, best first, each with the object of its class that it overlaps most."""

    def __init__(self, truth: Iterable[Sample], found: Sequence[Detections]) -> None:
        self.samples = list(truth)
        labelled = [sample.objects for sample in self.samples]
        self.classes = list(dict.fromkeys(name for x in (*labelled, *found) for name in x.classes))
        self.objects, self.object_image = _stack(labelled, self.classes)
        detections, image = _stack(found, self.classes)
        covered = np.concatenate([s.covers(x) for s, x in zip(self.samples, found, strict=True)])
        width = len(self.classes)
        groups = image * width + detections.labels, self.object_image * width + self.objects.labels
        iou, target = best_overlaps(detections.corners, self.objects.corners, *groups)
        order = np.argsort(-detections.scores, kind="stable")
        self.detections, self.image, self.covered = detections[order], image[order], covered[order]
        self.iou, self.target = iou[order], target[order]
        self._check_names(labelled, found)

    def _check_names(self, labelled: Sequence[Detections], found: Sequence[Detections]) -> None:
        known, offered = ({c for x in side for c in x.classes} for side in (labelled, found))
        predicted = {self.classes[i] for i in np.unique(self.detections.labels)}
        if predicted and predicted.isdisjoint(known):
            raise AslantError(
                f"The predictions' classes ({few(predicted)}) are not the labels' ({few(known)}). "
                "Rename the labels' with --class-map OLD=NEW."
            )
        if strangers := predicted - known:
            _log.warning("The labels have no class %s, so those are not scored.", few(strangers))
        offered = {c for x in found if len(x) for c in x.classes} or offered
        if missing := {self.classes[i] for i in self.by_class} - offered:
            _log.warning("The predictions have no class %s, which scores zero.", few(missing))

    @cached_property
    def by_class(self) -> dict[int, Ints]:
        """The rows of the detections of each class that has objects to find."""
        wanted = np.unique(self.objects.labels[~self.objects.difficult])
        return {int(label): np.flatnonzero(self.detections.labels == label) for label in wanted}

    def outcomes(
        self, threshold: float, wanted: Flags | None = None, judged: Flags | None = None
    ) -> tuple[Flags, Flags]:
        """Which detections are true, and which count at all, for overlaps above `threshold`.

        `wanted` narrows the objects that are asked for, and `judged` the misses that count.
        """
        wanted = ~self.objects.difficult if wanted is None else wanted & ~self.objects.difficult
        hit = self.iou > threshold
        rows = np.flatnonzero(hit)
        first = np.full(len(self.objects), len(hit))
        np.minimum.at(first, self.target[rows], rows)  # the best-scoring claims the object
        true = np.zeros(len(hit) + 1, bool)
        true[first[wanted]] = True
        counts = self.covered.copy() if judged is None else self.covered & judged
        counts[rows] = wanted[self.target[rows]]
        return true[:-1], counts
