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
    lists = {}
    for path in files:
        folders = path.parts[-3:-1]
        if path.suffix == ".txt" and (
            folders == ("ImageSets", "Main") or "ImageSets" in folders[-1:]
        ):
            lines = [line.strip() for _, line in read_lines(path)]
            # Pascal VOC also has a list for each class, whose rows end in whether it is there.
            if not all(re.search(r"\s(-?1|0)$", line) for line in lines):
                lists[usual_split(path.stem)] = path, list(map(image_stem, lines))
    # A lone list under a name such as CVAT's "default" splits nothing.
    return lists if len(lists) > 1 or split_in(lists) else {}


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
        ranks = {path: nearness(path, named, label_file) for path in candidates}
        best, second, *_ = sorted(candidates, key=ranks.__getitem__, reverse=True)
        if ranks[best] == ranks[second]:
            raise AslantError(
                f"The labels in {label_file} could be for {best} or for {second}. "
                "Remove one, or name the right folder with --images."
            )
        return best


def nearness(image: Path, named: str, label_file: Path) -> tuple[int, ...]:
    """How well an image suits the name that a label file gives it; greater is better."""
    given = PurePosixPath(named.replace("\\", "/"))
    return (
        _shared(image.parts[-2::-1], given.parts[-2::-1]),
        _shared(image.parts, label_file.parts),
        _shared(image.parts[-2::-1], label_file.parts[-2::-1]),
        split_in(image.parts[-3:-1]) == split_in((*label_file.parts[-3:-1], label_file.stem)),
        image.name == given.name,
        image.stem == image_stem(given.name),
        bool(re.search(r"image|img", image.parent.name.lower())),
    )


def _shared(a: Sequence[str], b: Sequence[str]) -> int:
    """How many parts two paths start with in common."""
    return sum(takewhile(bool, map(str.__eq__, a, b, strict=False)))


def _fold(name: str) -> str:
    """Disks differ on case, and on how an accent is stored."""
    return unicodedata.normalize("NFC", name).casefold()
