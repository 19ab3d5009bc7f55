"""DOTA's Task 1 results: a folder of `Task1_<class>.txt`, a row `image score x1 y1 ... x4 y4`."""

from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import TextIO
from urllib.parse import quote, unquote

from aslant.errors import AslantError
from aslant.files import replacing
from aslant.labels.dataset import image_stem
from aslant.labels.detections import Detections
from aslant.labels.rows import Predictions, read_rows, text_files

_PREFIX = "Task1_"
_ROW = "%s %.6f" + " %.2f" * 8 + "\n"


def _files(folder: Path) -> list[Path]:
    return [path for path in text_files(folder) if path.name.startswith(_PREFIX)]


def _file_name(name: str) -> str:
    """A class's file. Only what a file name cannot hold is percent-encoded."""
    safe = (quote(c, safe="") if c in '%/\\:*?"<>|' or c < " " else c for c in name)
    return f"{_PREFIX}{''.join(safe)}.txt"


def read(folder: Path) -> list[Detections]:
    if not (files := _files(folder)):
        raise AslantError(f"{folder} holds no {_PREFIX}<class>.txt files.")
    predictions = Predictions()
    for file in files:
        name = unquote(file.stem.removeprefix(_PREFIX))
        for row in read_rows(file):
            if len(row.fields) < 10:
                raise row.expected("image score x1 y1 x2 y2 x3 y3 x4 y4")
            predictions.add(" ".join(row.fields[:-9]), name, row.numbers(row.fields[-9:]))
    return predictions.by_image()


def write(results: Iterable[Detections], folder: Path) -> None:
    """Replace the folder's result files; none changes until all the results are in."""
    if folder.is_file():
        raise AslantError(
            f"{folder} is a file, and the dota format is a folder. Give another name."
        )
    files: dict[str, TextIO] = {}
    stems: set[str] = set()
    with ExitStack() as stack:
        for found in results:
            stem = image_stem(found.image)
            if not stem or stem in stems:
                raise AslantError(
                    f"Task 1 files name an image by its stem, and {stem!r} does not tell "
                    "the images apart. Give each its own name, or write CSV."
                )
            stems.add(stem)
            for name in sorted(set(found.classes) - files.keys()):
                draft = stack.enter_context(replacing(folder / _file_name(name)))
                files[name] = stack.enter_context(draft.open("w", encoding="utf-8", newline=""))
            corners = found.corners.reshape(-1, 8).tolist()
            for name, score, quad in zip(found.names, found.scores, corners, strict=True):
                files[name].write(_ROW % (stem, score, *quad))
    # An earlier model's other classes would be scored as part of these results.
    current = set(map(_file_name, files))
    for stale in _files(folder):
        if stale.name not in current:
            stale.unlink()
