"""Detections as CSV, a row an object."""

import csv
import io
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from aslant.errors import AslantError
from aslant.files import read_text, replacing
from aslant.labels.detections import Detections
from aslant.labels.entries import Entry
from aslant.labels.rows import number_table, on_line

_CORNERS = [f"{axis}{i}" for i in range(1, 5) for axis in "xy"]
_GROUND = ["lon", "lat", "length_m", "width_m", "bearing"]
_HEADER = ["image", "class", "score", "cx", "cy", "w", "h", "angle", *_CORNERS, *_GROUND, "zone"]
_NEEDED = ["image", "class", "score", *_CORNERS]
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


def read(path: Path) -> list[Entry]:
    text = read_text(path)
    # A spreadsheet may have saved it with another separator, which the header shows.
    separator = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        rows = [(reader.line_num, cells) for cells in reader if "".join(cells).strip()]
    except csv.Error as error:
        raise on_line(path, reader.line_num).error(f"{error}.") from None
    if not rows:
        raise AslantError(f"{path} is empty. It needs the header '{','.join(_NEEDED)}'.")
    (first, titles), *rows = rows
    header = [name.strip().lower() for name in titles]
    if any(header.count(name) != 1 for name in _NEEDED):
        raise on_line(path, first).expected(",".join(_NEEDED), ",".join(titles))
    image_at, class_at, *numbers_at = columns = list(map(header.index, _NEEDED))
    for line, cells in rows:
        if len(cells) <= max(columns) or any(cells[len(header) :]):
            raise on_line(path, line).error(f"{len(cells)} cells; the header has {len(header)}.")
    fields = [cells[i] for _, cells in rows for i in numbers_at]
    if separator == ";":  # which is the separator where the comma marks decimals
        fields = [field.replace(",", ".") for field in fields]
    table = number_table(path, [line for line, _ in rows], fields, len(numbers_at))
    entries: dict[str, Entry] = {}
    for (line, cells), values in zip(rows, table, strict=True):
        image = _unescape(cells[image_at].strip())
        if image not in entries:
            entries[image] = Entry(path, image)
        name = _unescape(on_line(path, line).name(cells[class_at]))
        entries[image].add(values[1:], name, score=values[0])
    return list(entries.values())
