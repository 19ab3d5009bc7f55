"""A teacher's objects, where a training set's labellers did not look."""

import logging
from dataclasses import replace

from aslant.errors import AslantError
from aslant.geometry.overlap import overlaps
from aslant.inference.detector import Detector
from aslant.labels.dataset import Dataset, Sample
from aslant.labels.detections import Detections

_DOUBTED, _SURE = 0.25, 1.2  # times the teacher's own threshold; below the first is background
_SAME = 0.3  # IoU at which a prediction is only another opinion on a labelled object

_log = logging.getLogger(__name__)


def _filled(sample: Sample, found: Detections, sure: float) -> Sample:
    classes, known = sample.objects.classes, set(found.classes)
    found = found.relabel(classes, dict.fromkeys(known - set(classes), ""))
    new = ~sample.covers(found)
    pairs = overlaps(found.corners, sample.objects.corners)
    new[pairs.first[pairs.iou > _SAME]] = False
    return replace(
        sample,
        model_labelled=replace(found, difficult=found.scores < sure)[new],
        unlabelled=sample.unlabelled - known,
        min_size=0 if known.issuperset(classes) else sample.min_size,
    )


def teach(data: Dataset, teacher: Detector) -> Dataset:
    """The data with the teacher's objects wherever a class or a size was left unlabelled."""
    if not set(teacher.classes) & set(data.classes):
        raise AslantError(
            f"The teacher knows none of the data's classes, only {', '.join(teacher.classes)}. "
            "Rename some with class_map, or give another teacher."
        )
    partial = replace(data, samples=tuple(x for x in data if x.unlabelled or x.min_size))
    threshold = teacher.spec.min_score
    found = teacher.detect(partial, min_score=_DOUBTED * threshold)
    sure = min(_SURE * threshold, (1 + threshold) / 2)
    filled = {id(x): _filled(x, own, sure) for x, own in zip(partial, found, strict=True)}
    added = sum((~x.model_labelled.difficult).sum() for x in filled.values() if x.model_labelled)
    _log.info("The teacher added %d objects to %d images.", added, len(partial))
    return replace(data, samples=tuple(filled.get(id(x), x) for x in data))
