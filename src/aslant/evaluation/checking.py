"""What a data set holds, and what is wrong with it."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cv2
import numpy as np

from aslant.errors import AslantError
from aslant.evaluation.analysis import ASPECTS, LENGTHS, aspects, lengths
from aslant.geometry.boxes import Floats
from aslant.geometry.overlap import overlaps
from aslant.imagery.resampling import Pixels
from aslant.labels.dataset import Dataset, Sample
from aslant.labels.reading import Collection

_DUPLICATE_IOU = 0.95
_THINNEST = 0.5  # pixels
_THUMBNAIL = 32
_SAME_PICTURE = 3  # grey levels that a thumbnail changes by, at most, when it is encoded again

Problem = tuple[str, str]  # its kind, and a sentence


def range_name(low: float, high: float) -> str:
    return f"{low:g} and up" if np.isinf(high) else f"{low:g} to {high:g}"


def _distribution(values: Floats, edges: Sequence[float]) -> dict[str, int]:
    counts = np.histogram(values, edges)[0].tolist()
    return {range_name(*x): n for x, n in zip(itertools.pairwise(edges), counts, strict=True)}


def _thumbnail(sample: Sample) -> Pixels | AslantError:
    """A tiny grey copy, for which the whole image is decoded."""
    try:
        raster = sample.raster.for_people()
        pixels = raster.read(scale=1 / max(1, min(raster.width, raster.height) // 256))
    except AslantError as error:
        return error
    small = cv2.resize(pixels, (_THUMBNAIL,) * 2, interpolation=cv2.INTER_AREA)
    return np.asarray(cv2.cvtColor(small, cv2.COLOR_RGB2GRAY), np.uint8)


def _box_problems(sample: Sample, readable: bool) -> Iterator[Problem]:
    objects = sample.objects
    where = f"{objects.image}, object"
    for i in np.flatnonzero(objects.boxes[:, 3] < _THINNEST):
        yield "degenerate box", f"{where} {i + 1} has no width."
    if readable:
        size = sample.raster.width, sample.raster.height
        outside = (objects.corners.max(1) <= 0) | (objects.corners.min(1) >= size)
        for i in np.flatnonzero(outside.any(1)):
            yield "box off the image", f"{where} {i + 1} lies outside the image."
    if len(objects) > 1:
        pairs = overlaps(objects.corners, objects.corners)
        twins = (pairs.iou > _DUPLICATE_IOU) & (pairs.first > pairs.second)
        for i, j in dict(zip(pairs.first[twins], pairs.second[twins], strict=True)).items():
            yield "duplicate box", f"{where} {i + 1} repeats object {j + 1}."


def _similar_names(classes: Sequence[str]) -> Iterator[Problem]:
    groups = defaultdict(list)
    for name in classes:
        groups[re.sub(r"[\s_-]", "", name.casefold())].append(name)
    for names in groups.values():
        if len(names) > 1:
            yield "similar class names", f"{' and '.join(map(repr, names))} may be one class."


def _leaks(splits: dict[str, Dataset], thumbnails: dict[int, Any]) -> Iterator[Problem]:
    """Pictures that are trained on, and are in a split that is scored too."""

    def keyed(split: str) -> Iterator[tuple[int, Sample, Pixels]]:
        for sample in splits.get(split, ()):
            if isinstance(small := thumbnails[id(sample)], np.ndarray):
                yield round(4 * float(small.mean())), sample, small

    trained = defaultdict(list)
    for key, sample, small in keyed("train" if "train" in splits else "trainval"):
        trained[key].append((sample, small))
    for split in ("val", "test") if "train" in splits else ("test",):
        for key, sample, small in keyed(split):
            for other, known in itertools.chain(*(trained[key + step] for step in (-1, 0, 1))):
                # Calm sea differs by little anywhere, so there only an exact copy counts.
                if cv2.absdiff(small, known).max() <= _SAME_PICTURE * (small.std() > 5):
                    names = f"{other.objects.image} in train is {sample.objects.image} in {split}."
                    yield "same image in two splits", names
                    break


def survey(collection: Collection, noted: Sequence[str]) -> dict[str, Any]:
    """Counts, distributions and problems, as `aslant check --json` prints them."""
    data = collection.everything
    splits = {name: collection.own_split(name) for name in collection.splits}
    with ThreadPoolExecutor(4) as pool:
        thumbnails = dict(zip(map(id, data), pool.map(_thumbnail, data), strict=True))
    problems: list[Problem] = []
    for sample in data:
        failure = thumbnails[id(sample)]
        if isinstance(failure, AslantError):
            kind = "unreadable image" if sample.objects.raster else "missing image"
            problems.append((kind, str(failure)))
        problems += _box_problems(sample, readable=not isinstance(failure, AslantError))
    problems += [("labels left out", text) for text in noted]
    problems += [*_similar_names(data.classes), *_leaks(splits, thumbnails)]

    def counts(part: Dataset) -> dict[str, int]:
        return {"images": len(part), "objects": sum(len(sample.objects) for sample in part)}

    boxes = np.concatenate([sample.objects.boxes for sample in data])
    names = Counter(name for sample in data for name in sample.objects.names)
    return {
        "format": collection.format,
        **counts(data),
        "difficult": int(sum(sample.objects.difficult.sum() for sample in data)),
        "empty_label_files": sum(x.has_labels and not len(x.objects) for x in data),
        "without_label_file": sum(not sample.has_labels for sample in data),
        "splits": {name: counts(part) for name, part in splits.items()},
        "classes": {name: names[name] for name in data.classes},
        "length": _distribution(lengths(boxes), LENGTHS),
        "aspect": _distribution(aspects(boxes), ASPECTS),
        "problems": [{"kind": kind, "message": text} for kind, text in problems],
    }
