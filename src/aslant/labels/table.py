"""Detections as CSV, a row an object."""

import csv
import io
import re
from collections.abc import Iterable
from pathlib import Path

from aslant.errors import AslantError
from aslant.files import read_text, replacing
from aslant.labels.detections import Detections
from aslant.labels.rows import Predictions, Row

_CORNERS = [f"{axis}{i}" for i in range(1, 5) for axis in "xy"]
_HEADER = ["image", "class", "score", "cx", "cy", "w", "h", "angle", *_CORNERS]
_NEEDED = ["image", "class", "score", *_CORNERS]
_NUMBERS = "%.6f,%.2f,%.2f,%.2f,%.2f,%.6f" + ",%.2f" * 8

# A spreadsheet runs text that starts like a formula, unless an apostrophe comes first.
_FORMULA = r"'*\s*[=+\-@\t\r]"


def _escape(text: str) -> str:
    return "'" + text if re.match(_FORMULA, text) else text


def _unescape(text: str) -> str:
    return text[1:] if re.match("'" + _FORMULA, text) else text


def write(results: Iterable[Detections], path: Path) -> None:
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(_HEADER)
        for found in results:
            image, classes = _escape(found.image), list(map(_escape, found.classes))
            columns = found.labels, found.scores, found.boxes, found.corners.reshape(-1, 8)
            writer.writerows(
                [image, classes[label], *(_NUMBERS % (score, *box, *quad)).split(",")]
                for label, score, box, quad in zip(*(c.tolist() for c in columns), strict=True)
            )


def read(path: Path) -> list[Detections]:
    reader = csv.reader(io.StringIO(read_text(path)), skipinitialspace=True)
    try:
        rows = [Row(path, reader.line_num, cells) for cells in reader if "".join(cells).strip()]
    except csv.Error as error:
        raise AslantError(f"{path}, line {reader.line_num}: {error}.") from None
    if not rows:
        raise AslantError(f"{path} is empty. It needs the header '{','.join(_NEEDED)}'.")
    header = [name.strip().lower() for name in rows[0].fields]
    if any(header.count(name) != 1 for name in _NEEDED):
        raise rows[0].expected(",".join(_NEEDED))
    columns = list(map(header.index, _NEEDED))
    predictions = Predictions()
    for row in rows[1:]:
        if len(row.fields) <= max(columns) or any(row.fields[len(header) :]):
            raise row.error(f"{len(row.fields)} cells, but the header has {len(header)}.")
        image, name, *values = (row.fields[i].strip() for i in columns)
        predictions.add(_unescape(image), _unescape(name), row.numbers(values))
    return predictions.by_image()
