"""What all readers share: a place in a file, its numbers, and errors that name both."""

import math
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from aslant.errors import AslantError
from aslant.files import read_text
from aslant.geometry.boxes import Floats

CORNER_FIELDS = [f"{axis}{i}" for i in range(1, 5) for axis in "xy"]

_LARGEST = 1e12


class Place(NamedTuple):
    path: Path
    where: str  # "line 3", or the like

    def error(self, problem: str) -> AslantError:
        return AslantError(f"{self.path}, {self.where}: {problem}")

    def expected(self, layout: str, found: str) -> AslantError:
        return self.error(f"expected '{layout}', but found {found.strip()[:120]!r}.")

    def numbers(self, values: Sequence[Any]) -> list[float]:
        """Text or JSON values as finite numbers."""
        if not isinstance(values, list | tuple):
            raise self.error(f"expected a list of numbers, but found {str(values)[:40]!r}.")
        numbers = []
        for value in values:
            try:
                number = float(value)
            except ValueError, TypeError, OverflowError:
                number = math.nan
            if not -_LARGEST < number < _LARGEST:
                if value is None:
                    raise self.error("a coordinate is missing.")
                raise self.error(f"{str(value)[:40]!r} is not a usable number. Write it like 12.5.")
            numbers.append(number)
        return numbers

    def points(self, values: Sequence[Any], least: int = 3) -> Floats:
        """`(P, 2)` from x, y, x, y, ... or from pairs."""
        if isinstance(values, list) and all(type(x) is list and len(x) == 2 for x in values):
            values = [number for pair in values for number in pair]
        numbers = self.numbers(values)
        if len(numbers) % 2 or len(numbers) < 2 * least:
            raise self.error(f"{len(numbers)} numbers do not make {least} points or more.")
        return np.array(numbers).reshape(-1, 2)

    def name(self, value: Any) -> str:
        """A class name."""
        if not isinstance(value, str | int) or not str(value).strip():
            raise self.error("the object has no class. Give it one, or delete it.")
        return unicodedata.normalize("NFC", str(value).strip())


def on_line(path: Path, number: int) -> Place:
    return Place(path, f"line {number}")


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with their numbers."""
    return ((n, line) for n, line in enumerate(read_text(path).split("\n"), 1) if line.strip())


def number_table(path: Path, lines: Sequence[int], fields: list[str], columns: int) -> Floats:
    """Many lines' fields at once; only a bad one costs the search for its line."""
    try:
        table = np.fromiter(map(float, fields), np.float64, len(fields))
    except ValueError:
        table = np.array([np.nan])
    if not (np.abs(table) < _LARGEST).all():
        for i, line in enumerate(lines):
            on_line(path, line).numbers(fields[i * columns : (i + 1) * columns])
    return table.reshape(-1, columns)
