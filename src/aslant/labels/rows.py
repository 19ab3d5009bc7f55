"""What the line-based formats share: fields, numbers, and errors that name the line."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from aslant.errors import AslantError
from aslant.files import read_text
from aslant.labels.detections import Detections

_LARGEST = 1e12


class Row(NamedTuple):
    path: Path
    line: int
    fields: list[str]

    def error(self, problem: str) -> AslantError:
        return AslantError(f"{self.path}, line {self.line}: {problem}")

    def expected(self, layout: str) -> AslantError:
        return self.error(f"expected '{layout}', but found {' '.join(self.fields)[:120]!r}.")

    def numbers(self, fields: Sequence[str]) -> list[float]:
        """Some of this row's fields as finite numbers."""
        try:
            values = list(map(float, fields))
        except ValueError:
            values = [math.nan]
        if not sum(map(abs, values)) < _LARGEST:
            for field in fields[:-1]:
                self.numbers([field])
            raise self.error(f"{fields[-1][:40]!r} is not a usable number. Write it like 12.5.")
        return values


def read_rows(path: Path) -> Iterator[Row]:
    """The lines that are not blank, split at white space."""
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if fields := line.split():
            yield Row(path, number, fields)


def text_files(folder: Path) -> list[Path]:
    """The label files in a folder; none if there is no such folder."""
    files = folder.iterdir() if folder.is_dir() else ()
    return sorted(p for p in files if p.suffix.lower() == ".txt" and not p.name.startswith("."))


class Predictions:
    """Gathers rows of scored objects, in any order, into one `Detections` an image."""

    def __init__(self) -> None:
        self._classes: dict[str, int] = {}
        self._images: dict[str, list[float]] = {}

    def add(self, image: str, name: str, score_and_corners: list[float]) -> None:
        values = self._images.setdefault(image, [])
        values.append(self._classes.setdefault(name, len(self._classes)))
        values += score_and_corners

    def by_image(self) -> list[Detections]:
        classes = tuple(self._classes)
        tables = {image: np.reshape(values, (-1, 10)) for image, values in self._images.items()}
        return [
            Detections.from_corners(t[:, 2:], t[:, 0], classes, scores=t[:, 1], image=image)
            for image, t in tables.items()
        ]
