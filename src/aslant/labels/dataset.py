"""Images with their objects."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from aslant.errors import AslantError
from aslant.imagery.raster import is_image
from aslant.labels.detections import Detections


@dataclass(frozen=True)
class Sample:
    path: Path | None  # None where there are labels but no image
    objects: Detections

    def image_path(self) -> Path:
        if self.path is None:
            raise AslantError(
                f"There are labels for {self.objects.image!r} but no image of that name. "
                "Put it in the images folder beside the labels, or remove its label file."
            )
        return self.path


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

    def hold_out(self, share: float = 0.1) -> tuple["Dataset", "Dataset"]:
        """Split off a share of the images, at least one; the same ones every time."""
        if len(self) < 2:
            raise AslantError(f"{self.name} needs two images or more, to validate on one.")
        order = np.random.default_rng(0).permutation(len(self))
        held, kept = np.split(order, [max(1, round(share * len(self)))])
        first, second = (tuple(self[i] for i in sorted(part)) for part in (kept, held))
        return replace(self, samples=first), replace(self, samples=second)


def image_stem(name: str) -> str:
    """An image's name without its suffix. Other dots, as in `scene.v2`, are part of the name."""
    return Path(name).stem if is_image(Path(name)) else name


def pair_files(images: Iterable[Path], labels: Iterable[Path]) -> list[tuple[Path | None, ...]]:
    """(image, label file) pairs by stem, in name order, with None where one is missing."""
    sides: list[dict[str, Path]] = [{}, {}]
    for side, paths in zip(sides, (images, labels), strict=True):
        for path in sorted(paths):
            if side.setdefault(path.stem, path) != path:
                raise AslantError(
                    f"{side[path.stem]} and {path} have the same stem, so their labels are "
                    "ambiguous. Rename or remove one."
                )
    return [tuple(side.get(stem) for side in sides) for stem in sorted({*sides[0], *sides[1]})]
