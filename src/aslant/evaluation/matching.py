"""Which labelled object each detection is judged against."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from aslant.errors import AslantError
from aslant.geometry.boxes import Flags, Floats, Ints
from aslant.geometry.overlap import overlaps
from aslant.labels.dataset import image_stem
from aslant.labels.detections import Detections


class Matches(NamedTuple):
    """The detections of one class, best first, each with the object that it overlaps most."""

    iou: Floats
    target: Ints  # -1 where it overlaps none
    difficult: Flags  # whether that object is
    positives: int  # the objects that are not

    def outcomes(self, threshold: float) -> Flags:
        """True or false for each detection that counts, best first."""
        hit = self.iou > threshold
        rows = np.flatnonzero(hit)
        true = np.zeros(len(hit), bool)
        true[rows[np.unique(self.target[rows], return_index=True)[1]]] = True  # the first claims it
        return true[~(hit & self.difficult)]


def _few(names: Iterable[str]) -> str:
    listed = sorted(names)
    return ", ".join(map(repr, listed[:5])) + (", ..." if len(listed) > 5 else "")


def align(truth: Sequence[Detections], found: Iterable[Detections]) -> list[Detections]:
    """Put predictions in the order of the labelled images, by name."""
    place = {image_stem(objects.image): i for i, objects in enumerate(truth)}
    if len(place) < len(truth):
        raise AslantError("Some labelled images share a name, so predictions cannot be matched.")
    result = [objects[:0] for objects in truth]
    strangers, seen = set(), set()
    for objects in found:
        stem = image_stem(objects.image)
        if stem in seen:
            raise AslantError(f"Two sets of predictions are for {stem!r}. Keep one.")
        seen.add(stem)
        if stem in place:
            result[place[stem]] = objects
        else:
            strangers.add(objects.image)
    if strangers:
        raise AslantError(
            f"The predictions name {len(strangers)} images that the labels do not: "
            f"{_few(strangers)}. The labels have {_few(place)}. Check the split and the names."
        )
    return result


def _stack(images: Sequence[Detections], classes: Sequence[str]) -> tuple[Detections, Ints]:
    """All the images' objects under common classes, and a number for each image and class."""
    index = {name: i for i, name in enumerate(classes)}
    stacked = Detections(
        np.concatenate([x.corners for x in images]),
        np.concatenate([np.array([index[n] for n in x.classes], int)[x.labels] for x in images]),
        np.concatenate([x.scores for x in images]),
        np.concatenate([x.difficult for x in images]),
        tuple(classes),
    )
    image = np.repeat(np.arange(len(images)), list(map(len, images)))
    return stacked, image * len(classes) + stacked.labels


def match(truth: Sequence[Detections], found: Sequence[Detections]) -> dict[str, Matches]:
    """The matches of each class, given the objects and the detections of the same images."""
    classes = list(dict.fromkeys(name for x in (*truth, *found) for name in x.classes))
    objects, object_groups = _stack(truth, classes)
    detections, groups = _stack(found, classes)
    labelled, predicted = set(objects.names), set(detections.names)
    if predicted and predicted.isdisjoint(name for x in truth for name in x.classes):
        raise AslantError(
            f"The predictions' classes ({_few(predicted)}) are not the labels' "
            f"({_few(labelled)}). Rename one side to match."
        )
    pairs = overlaps(detections.corners, objects.corners, groups, object_groups)
    # Each detection takes its highest IoU; of equal ones, the object listed first.
    order = np.lexsort((pairs.second, -pairs.iou))
    rows, first = np.unique(pairs.first[order], return_index=True)
    iou, target = np.zeros(len(detections)), np.full(len(detections), -1)
    iou[rows], target[rows] = pairs.iou[order[first]], pairs.second[order[first]]
    difficult = np.append(objects.difficult, False)[target]
    positives = np.bincount(objects.labels[~objects.difficult], minlength=len(classes))
    ranking = np.argsort(-detections.scores, kind="stable")
    result = {}
    for label, name in enumerate(classes):
        rows = ranking[detections.labels[ranking] == label]
        result[name] = Matches(iou[rows], target[rows], difficult[rows], int(positives[label]))
    return result
