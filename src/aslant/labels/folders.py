"""A data set's folder tree: its files, which image a label belongs to, and its splits."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile
from pathlib import Path, PurePosixPath

from aslant.errors import AslantError
from aslant.imagery.sources import is_image
from aslant.labels.dataset import image_stem
from aslant.labels.rows import read_lines

MAX_FILES = 2_000_000
_DEEPEST = 8
_SPLIT = re.compile(r"(?<![a-z])(trainval|train|val|test)(?:ing|id|idation)?(?![a-z])")


def walk(root: Path, depth: int = _DEEPEST) -> list[Path]:
    """The files under a folder in name order, without hidden ones. Links are followed once."""
    files: list[Path] = []
    pending, seen = [(root, 0)], {root.resolve()}
    while pending:
        folder, level = pending.pop()
        for item in os.scandir(folder):
            if item.name.startswith((".", "__MACOSX")):
                continue
            path = folder / item.name
            if not item.is_dir():
                files.append(path)
            elif level < depth and path.resolve() not in seen:
                seen.add(path.resolve())
                pending.append((path, level + 1))
        if len(files) > MAX_FILES:
            raise AslantError(f"{root} holds over {MAX_FILES:,} files. Give the data set's folder.")
    return sorted(files, key=str)


def usual_split(name: str) -> str:
    """ "val" for "valid", "Validation" and the like; any other name as it is."""
    match = _SPLIT.fullmatch(name.lower())
    return match[1] if match else name


def split_in(parts: Iterable[str]) -> str | None:
    """The split that the last of some folder or file names speaks of, as `instances_val2017`."""
    found = [match[1] for part in parts for match in _SPLIT.finditer(part.lower())]
    return found[-1] if found else None


def listed_splits(files: Iterable[Path]) -> dict[str, tuple[Path, list[str]]]:
    """The lists of image stems under `ImageSets`, by split."""
    return {
        usual_split(path.stem): (path, [image_stem(line.strip()) for _, line in read_lines(path)])
        for path in files
        if path.suffix == ".txt" and {"ImageSets"} & {*path.parts[-3:-1]}
        if path.parent.name in ("ImageSets", "Main")
    }


class Images:
    """Finds an image by its stem. Of several, the one nearest to the label file is meant."""

    def __init__(self, files: Iterable[Path]) -> None:
        self.all = list(filter(is_image, files))
        self._by_stem: dict[str, list[Path]] = defaultdict(list)
        for path in self.all:
            self._by_stem[_fold(path.stem)].append(path)

    def find(self, named: str, label_file: Path) -> Path | None:
        given = PurePosixPath(named.replace("\\", "/"))
        candidates = self._by_stem.get(_fold(image_stem(given.name)), [])
        if len(candidates) < 2:
            return next(iter(candidates), None)
        split = split_in((*label_file.parts[:-1], label_file.stem)[-3:])

        def nearness(path: Path) -> tuple[int, ...]:
            return (
                _shared(path.parts[-2::-1], given.parts[-2::-1]),
                _shared(path.parts, label_file.parts),
                _shared(path.parts[-2::-1], label_file.parts[-2::-1]),
                split_in(path.parts[-3:-1]) == split,
                path.name == given.name,
                path.stem == image_stem(given.name),
                bool(re.search(r"image|img", path.parent.name.lower())),
            )

        best, second, *_ = sorted(candidates, key=nearness, reverse=True)
        if nearness(best) == nearness(second):
            raise AslantError(
                f"The labels in {label_file} could be for {best} or for {second}. "
                "Remove one, or name the right folder with --images."
            )
        return best


def _shared(a: Sequence[str], b: Sequence[str]) -> int:
    """How many parts two paths start with in common."""
    return sum(takewhile(bool, map(str.__eq__, a, b)))


def _fold(name: str) -> str:
    """Disks differ on case, and on how an accent is stored."""
    return unicodedata.normalize("NFC", name).casefold()
