"""DOTA's Task 1 results: a folder of `Task1_<class>.txt`, a row `image score x1 y1 ... x4 y4`."""

import itertools
import shutil
import zlib
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TextIO
from urllib.parse import quote, unquote
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

import numpy as np

from aslant.errors import AslantError
from aslant.files import MAX_TEXT_BYTES, check_size, replacing
from aslant.labels.dataset import image_stem
from aslant.labels.detections import Detections
from aslant.labels.rows import number_table, on_line, read_lines

_PREFIX = "Task1_"
_UNFINISHED = "UNFINISHED"  # a file that is there while the others, one by one, take their places
_ROW = "%s %.6f" + " %.2f" * 8 + "\n"


def _files(folder: Path) -> list[Path]:
    return sorted(folder.glob(f"{_PREFIX}*.txt"))


def holds_results(path: Path) -> bool:
    return bool(_files(path)) if path.is_dir() else path.suffix.lower() == ".zip"


def _file_name(name: str) -> str:
    """A class's file. Only what a file name cannot hold is percent-encoded."""
    safe = (quote(c, safe="") if c in '%/\\:*?"<>|' or c < " " else c for c in name)
    return f"{_PREFIX}{''.join(safe)}.txt"


def _read_zip(path: Path, scratch: Path) -> list[Detections]:
    """Its result files, from whichever folder in it."""
    try:
        with ZipFile(path) as archive:
            members = [x for x in archive.infolist() if Path(x.filename).match(f"{_PREFIX}*.txt")]
            names = [Path(member.filename).name for member in members]
            if not names or len(set(names)) < len(names):
                raise AslantError(f"{path} must hold one {_PREFIX}<class>.txt for each class.")
            if sum(member.file_size for member in members) > MAX_TEXT_BYTES:
                raise AslantError(f"{path} holds over the limit of 1 GiB. Unpack it.")
            for member, name in zip(members, names, strict=True):
                with archive.open(member) as packed, (scratch / name).open("wb") as file:
                    shutil.copyfileobj(packed, file)
    except (BadZipFile, RuntimeError, EOFError, zlib.error) as error:
        raise AslantError(f"Cannot unpack {path}: {error}.") from None
    try:
        return read(scratch)
    except AslantError as error:
        raise AslantError(str(error).replace(str(scratch), str(path))) from None


def read(folder: Path) -> list[Detections]:
    if not folder.is_dir():
        check_size(folder)
        with TemporaryDirectory() as scratch:
            return _read_zip(folder, Path(scratch))
    if (folder / _UNFINISHED).exists():
        raise AslantError(f"The writing of {folder} was cut short. Run that command again.")
    files = _files(folder)
    images: dict[str, int] = {}
    owners, tables = [], []
    for file in files:
        lines, fields = [], []
        for number, line in read_lines(file):
            words = line.rsplit(None, 9)  # an image's name may have spaces
            if len(words) < 10:
                raise on_line(file, number).expected("image score x1 y1 x2 y2 x3 y3 x4 y4", line)
            owners.append(images.setdefault(words[0].strip(), len(images)))
            lines.append(number)
            fields += words[1:]
        tables.append(number_table(file, lines, fields, 9))
    classes = [unquote(file.stem.removeprefix(_PREFIX)) for file in files]
    order = np.argsort(np.array(owners, int), kind="stable")
    labels = np.repeat(np.arange(len(files)), list(map(len, tables)))[order]
    table, ends = np.concatenate(tables)[order], np.cumsum(np.bincount(np.array(owners, int)))
    return [
        Detections.from_corners(table[a:b, 1:], labels[a:b], classes, scores=table[a:b, 0], image=x)
        for x, (a, b) in zip(images, itertools.pairwise([0, *ends]), strict=True)
    ]


def _write_zip(results: Iterable[Detections], path: Path) -> None:
    """As DOTA's server takes it: the files at the top of the archive."""
    with replacing(path) as draft, TemporaryDirectory() as scratch:
        write(results, Path(scratch))
        with ZipFile(draft, "w", ZIP_DEFLATED) as archive:
            for file in _files(Path(scratch)):
                archive.write(file, file.name)


def write(results: Iterable[Detections], folder: Path) -> None:
    """Replace the folder's result files; none changes until all the results are in."""
    if folder.suffix.lower() == ".zip":
        _write_zip(results, folder)
        return
    if folder.is_file():
        raise AslantError(
            f"{folder} is a file, and the dota format is a folder. Give another name."
        )
    files: dict[str, TextIO] = {}
    stems: dict[str, str] = {}
    with ExitStack() as stack:
        for found in results:
            stem = image_stem(found.image)
            if not stem or stems.setdefault(stem, found.image) != found.image:
                raise AslantError(
                    f"Task 1 files name an image by its stem, and {stem!r} does not tell "
                    "the images apart. Give each its own name, or write CSV."
                )
            for name in sorted(set(found.classes) - files.keys()):
                draft = stack.enter_context(replacing(folder / _file_name(name)))
                files[name] = stack.enter_context(draft.open("w", encoding="utf-8", newline=""))
            corners = found.corners.reshape(-1, 8).tolist()
            for name, score, quad in zip(found.names, found.scores, corners, strict=True):
                files[name].write(_ROW % (stem, score, *quad))
        for file in files.values():
            file.flush()  # a full disk should fail before any changes
        if files:
            (folder / _UNFINISHED).touch()
    # An earlier model's other classes would be scored as part of these results.
    current = set(map(_file_name, files))
    for stale in _files(folder):
        if stale.name not in current:
            stale.unlink()
    (folder / _UNFINISHED).unlink(missing_ok=True)
