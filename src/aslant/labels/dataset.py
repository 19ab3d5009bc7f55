"""Images with their objects, and with what their labellers did and did not look for."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from aslant.errors import AslantError
from aslant.geometry.boxes import Flags
from aslant.imagery.raster import Raster
from aslant.imagery.sources import distinct_names, is_image
from aslant.labels.detections import Detections

_HELD_OUT_IMAGES, _HELD_OUT_OF_A_SCENE = 0.1, 0.2
_ORIGIN = re.compile(r"(.+?)(\.rf\.|__[\d.]+__\d+___\d+\.)")


@dataclass(frozen=True)
class Sample:
    objects: Detections
    has_labels: bool = True  # false for a background image that has no label file
    area: Any = None  # the Shapely shape, in pixels, that was labelled; None for all of it
    unlabelled: frozenset[str] = field(default_factory=frozenset)  # classes not looked for
    min_size: float = 0  # objects shorter than this, in pixels, were not looked for
    scale: float | None = None  # its source's own, in place of the model's
    model_labelled: Detections | None = None  # for training alone; the difficult ones are in doubt

    @property
    def raster(self) -> Raster:
        return self.objects.source

    @property
    def path(self) -> Path | None:
        source = self.objects.raster and self.objects.raster.source
        return source if isinstance(source, Path) else None

    def covers(self, found: Detections) -> Flags:
        """Which of these objects would have been labelled, if they are real."""
        covered = np.array([name not in self.unlabelled for name in found.classes], bool)
        covered = covered[found.labels]
        if self.min_size:
            covered &= found.boxes[:, 2] >= self.min_size
        if self.area is not None:
            import shapely

            covered &= shapely.intersects_xy(self.area, found.corners.mean(1))
        return covered

    def limited_to(self, area: Any) -> Sample:
        """The part inside a Shapely shape, with the objects that are centred there."""
        area = area if self.area is None else self.area.intersection(area)
        inside = Sample(self.objects, area=area).covers(self.objects)
        return replace(self, area=area, objects=self.objects[inside])

    def halves(self, share: float) -> tuple[Sample, Sample]:
        """Cut across the way that the objects spread most, so that `share` of them lie beyond."""
        import shapely

        centres = self.objects.corners.mean(1)
        if len(centres) < 2:
            raise AslantError(
                f"{self.objects.image} needs two objects or more, to validate on one."
            )
        axis = int(np.ptp(centres, axis=0).argmax())
        places = np.sort(centres[:, axis])
        first = len(places) - max(1, round(share * len(places)))
        before: Any = [0.0, 0.0, float(self.raster.width), float(self.raster.height)]
        after = before.copy()
        before[axis + 2] = after[axis] = places[first - 1 : first + 1].mean()
        return self.limited_to(shapely.box(*before)), self.limited_to(shapely.box(*after))


@dataclass(frozen=True)
class Dataset:
    """A sequence of samples whose labels all index `classes`."""

    name: str
    classes: tuple[str, ...]
    samples: tuple[Sample, ...]

    def __len__(self) -> int:
        return len(self.samples)

    def __iter__(self) -> Iterator[Sample]:
        return iter(self.samples)

    def __getitem__(self, index: int) -> Sample:
        return self.samples[index]

    def __repr__(self) -> str:
        objects = sum(len(sample.objects) for sample in self)
        return f"<Dataset {self.name}: {len(self)} images, {objects} objects>"

    def split(self, ratios: Sequence[float], seed: int = 0) -> list[Dataset]:
        """Share the images out at random; the same way every time for one seed.

        Tiles of one scene, and Roboflow's altered copies of one picture, stay together.
        """
        families: dict[object, list[int]] = {}
        for i, sample in enumerate(self):
            origin = _ORIGIN.match(sample.objects.image)
            families.setdefault(origin[1] if origin else i, []).append(i)
        groups = list(families.values())
        if len(groups) < np.count_nonzero(ratios):  # better neighbours than no split at all
            groups = [[i] for i in range(len(self))]
        order = np.random.default_rng(seed).permutation(len(groups))
        shares = np.array(ratios) / sum(ratios) * len(groups)
        counts = np.maximum(np.round(shares).astype(int), shares > 0)
        counts[shares.argmax()] += len(groups) - counts.sum()
        if (counts < (shares > 0)).any():
            raise AslantError(f"{self.name} has too few images ({len(self)}) for that split.")
        parts = np.split(order, np.cumsum(counts)[:-1])
        members = (sorted(i for group in part for i in groups[group]) for part in parts)
        return [replace(self, samples=tuple(self[i] for i in part)) for part in members]

    def hold_out(self) -> tuple[Dataset, Dataset]:
        """A training and a validation part: by image, or by area if one image has all objects."""
        full = replace(self, samples=tuple(x for x in self if len(x.objects)))
        empty = replace(self, samples=tuple(x for x in self if not len(x.objects)))
        if not len(full):
            raise AslantError(f"{self.name} has no labelled objects.")
        ratios = 1 - _HELD_OUT_IMAGES, _HELD_OUT_IMAGES
        if len(full) == 1:
            parts = [(half,) for half in full[0].halves(_HELD_OUT_OF_A_SCENE)]
        else:
            parts = [part.samples for part in full.split(ratios)]  # type: ignore[misc]
        rest = [x.samples for x in empty.split(ratios)] if len(empty) > 9 else [empty.samples, ()]
        train, val = (replace(self, samples=a + b) for a, b in zip(parts, rest, strict=True))
        return train, val

    def with_distinct_names(self) -> Dataset:
        """With its folders in each image's name, where splits that were pooled repeat a name."""
        paths = [sample.path or sample.objects.image for sample in self]
        if len({sample.objects.image for sample in self}) == len(self):
            return self
        pairs = zip(self, distinct_names(paths), strict=True)
        renamed = (replace(x, objects=replace(x.objects, image=name)) for x, name in pairs)
        return replace(self, samples=tuple(renamed))

    def relabel(self, renamed: Mapping[str, str]) -> Dataset:
        """With classes renamed or merged. One that is renamed to "" is dropped."""
        classes = tuple(dict.fromkeys(filter(None, (renamed.get(c, c) for c in self.classes))))
        samples = (replace(x, objects=x.objects.relabel(classes, renamed)) for x in self)
        return Dataset(self.name, classes, tuple(samples))

    def with_classes(self, classes: tuple[str, ...]) -> Dataset:
        """With just these classes, in this order. Those that it lacks count as unlabelled."""
        dropped = {name: "" for name in self.classes if name not in classes}
        lacking = set(classes) - set(self.classes or classes)
        samples = (
            replace(
                x, objects=x.objects.relabel(classes, dropped), unlabelled=x.unlabelled | lacking
            )
            for x in self
        )
        return Dataset(self.name, classes, tuple(samples))


def combine(sets: Sequence[Dataset]) -> Dataset:
    """Several sets as one. A class that a set does not have counts as unlabelled in its images."""
    classes = tuple(dict.fromkeys(name for data in sets for name in data.classes))
    samples = [sample for data in sets for sample in data.with_classes(classes)]
    return Dataset(" + ".join(data.name for data in sets), classes, tuple(samples))


def image_stem(name: str) -> str:
    """An image's name without its suffix. Other dots, as in `scene.v2`, are part of the name."""
    return name.rpartition(".")[0] if is_image(Path(name)) else name
