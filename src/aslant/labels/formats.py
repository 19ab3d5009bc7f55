"""Which module reads or writes a path."""

from collections.abc import Iterable
from pathlib import Path
from typing import Protocol

from aslant.errors import AslantError, unknown
from aslant.files import PathLike
from aslant.labels import dota, table, task1, yolo
from aslant.labels.dataset import Dataset
from aslant.labels.detections import Detections


class _Reader(Protocol):
    def splits(self, path: Path) -> list[str] | None: ...
    def read(self, path: Path, split: str | None) -> Dataset: ...


_READERS: tuple[_Reader, ...] = (dota, yolo)
_WRITERS = {"csv": table.write, "dota": task1.write}
_SUFFIXES = {".csv": "csv"}
_VALIDATION_NAMES = ("val", "valid", "validation")


def _recognise(path: Path) -> tuple[_Reader, dict[str, str]]:
    """The reader, and each split's name on disk by its usual name."""
    if not path.exists():
        raise AslantError(f"{path} does not exist. Give a data set's folder or its data.yaml.")
    for reader in _READERS:
        if (names := reader.splits(path)) is not None:
            return reader, {"val" if n in _VALIDATION_NAMES else n: n for n in names}
    raise AslantError(
        f"Found no labels in {path}. Looked for labelTxt/ and */labelTxt/ (DOTA), and for "
        "data.yaml (YOLO-OBB)."
    )


def split_names(path: PathLike) -> list[str]:
    """The splits that a data set has; none if it is a single set."""
    return list(_recognise(Path(path))[1])


def read_dataset(path: PathLike, split: str | None = None) -> Dataset:
    """Read a labelled data set in place; its format is recognised.

    `split` may be left out when there is no more than one. A set that lacks "val" is given one:
    a fixed tenth of its training images, which "train" then leaves out.
    """
    path = Path(path)
    reader, splits = _recognise(path)
    if split is None and len(splits) > 1:
        raise AslantError(f"{path} has the splits {', '.join(splits)}. Name one.")
    split = "val" if split in _VALIDATION_NAMES else split
    if split in ("train", "val") and "val" not in splits and ("train" in splits or not splits):
        return reader.read(path, splits.get("train")).hold_out()[split == "val"]
    if split is not None and split not in splits:
        raise unknown(f"split of {path}:", split, splits or ["train", "val"])
    data = reader.read(path, splits[split] if split else next(iter(splits.values()), None))
    if not len(data):
        raise AslantError(f"{path} has no images or label files{f' in {split}' if split else ''}.")
    return data


def read_predictions(path: PathLike) -> list[Detections]:
    """Read a folder of Task 1 files, or a CSV file that `write` wrote."""
    path = Path(path)
    if path.is_dir():
        return task1.read(path)
    if not path.exists() or path.suffix.lower() != ".csv":
        raise AslantError(f"{path} is neither a folder of Task1_<class>.txt files nor a CSV file.")
    return table.read(path)


def output_format(path: Path, format: str | None) -> str:
    """The format that was asked for, or else the one that the suffix names."""
    format = format or _SUFFIXES.get(path.suffix.lower())
    if format is None:
        raise AslantError(
            f"Cannot tell a format from the name {path}. End it in {', '.join(_SUFFIXES)}, "
            f"or give --format ({', '.join(_WRITERS)})."
        )
    if format not in _WRITERS:
        raise unknown("format", format, _WRITERS)
    return format


def write(
    found: Detections | Iterable[Detections], path: PathLike, format: str | None = None
) -> None:
    """Write the detections of one image or many. A failure leaves an earlier output as it was."""
    results = [found] if isinstance(found, Detections) else found
    _WRITERS[output_format(Path(path), format)](results, Path(path))
