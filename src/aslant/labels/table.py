"""Detections as CSV, a row an object."""

import csv
import re
from collections.abc import Iterable, Iterator
from operator import itemgetter
from pathlib import Path

import numpy as np

from aslant.errors import AslantError
from aslant.files import read_text, replacing
from aslant.labels.detections import Detections
from aslant.labels.entries import Entry
from aslant.labels.rows import CORNER_FIELDS, on_line

_GROUND = ["lon", "lat", "length_m", "width_m", "bearing"]
_HEADER = [
    "image",
    "class",
    "score",
    "cx",
    "cy",
    "w",
    "h",
    "angle",
    *CORNER_FIELDS,
    *_GROUND,
    "zone",
]
_NEEDED = ["image", "class", "score", *CORNER_FIELDS]
_NUMBERS = "%.6f,%.2f,%.2f,%.2f,%.2f,%.6f" + ",%.2f" * 8 + ",%.8f,%.8f,%.3f,%.3f,%.2f"

# A spreadsheet runs text that starts like a formula, unless an apostrophe comes first.
_FORMULA = r"'*\s*[=+\-@\t\r]"


def as_text(text: str) -> str:
    return "'" + text if re.match(_FORMULA, text) else text


def _unescape(text: str) -> str:
    return text[1:] if text[:1] == "'" and re.match(_FORMULA, text[1:]) else text


def write(results: Iterable[Detections], path: Path) -> None:
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(_HEADER)
        for found in filter(len, results):
            image, classes = as_text(found.image), list(map(as_text, found.classes))
            columns = found.scores, found.boxes, found.corners.reshape(-1, 8), *found.on_ground
            zones = [""] * len(found) if found.zones is None else map(as_text, found.zones)
            rows = zip(found.labels.tolist(), np.column_stack(columns).tolist(), zones, strict=True)
            writer.writerows(
                [
                    image,
                    classes[label],
                    *(_NUMBERS % tuple(row)).replace("nan", "").split(","),
                    zone,
                ]
                for label, row, zone in rows
            )


def _rows(path: Path, text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Those that are not blank, with their line numbers."""
    lines = (match[0] for match in re.finditer(r".*\n|.+", text))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        yield from ((reader.line_num, cells) for cells in reader if "".join(cells).strip())
    except csv.Error as error:
        raise on_line(path, reader.line_num).error(f"{error}.") from None


def read(path: Path) -> list[Entry]:
    text = read_text(path)
    # A spreadsheet may have saved it with another separator, which the header shows.
    separator = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    first, titles = next(rows := _rows(path, text, separator), (0, []))
    if not titles:
        raise AslantError(f"{path} is empty. It needs the header '{','.join(_NEEDED)}'.")
    header = [name.strip().lower() for name in titles]
    if any(header.count(name) != 1 for name in _NEEDED):
        raise on_line(path, first).expected(",".join(_NEEDED), ",".join(titles))
    image_at, class_at, *numbers_at = columns = list(map(header.index, _NEEDED))
    last, numbers_of = max(columns), itemgetter(*numbers_at)
    entries: dict[str, Entry] = {}
    known: dict[tuple[str, str], tuple[Entry, str]] = {}
    for line, cells in rows:
        place = on_line(path, line)
        if len(cells) <= last or any(cells[len(header) :]):
            raise place.error(f"{len(cells)} cells; the header has {len(header)}.")
        if (key := (cells[image_at], cells[class_at])) not in known:
            image, name = _unescape(key[0].strip()), _unescape(place.name(key[1]))
            known[key] = entries.setdefault(image, Entry(path, image)), name
        fields = numbers_of(cells)
        if separator == ";":  # which is the separator where the comma marks decimals
            fields = [field.replace(",", ".") for field in fields]
        (entry, name), values = known[key], place.numbers(fields)
        entry.add(np.array(values[1:]), name, score=values[0])
    return list(entries.values())
