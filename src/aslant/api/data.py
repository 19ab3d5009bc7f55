"""Checking, converting and writing labels."""

import itertools
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from aslant.errors import AslantError
from aslant.files import PathLike, clear_drafts
from aslant.labels.cutting import cut_tiles
from aslant.labels.dataset import Dataset
from aslant.labels.detections import Detections
from aslant.labels.options import Source
from aslant.labels.reading import SPLITS, Collection
from aslant.labels.writing import FOLDER_FORMATS, output_format, write_splits
from aslant.settings import convert as convert_settings

_log = logging.getLogger(__name__)


def write(
    found: Detections | Iterable[Detections], path: PathLike, format: str | None = None
) -> None:
    """Write the detections of one image or many. A failure leaves an earlier output as it was."""
    results, path = [found] if isinstance(found, Detections) else found, Path(path)
    if (format := output_format(path, format)) == "html":
        from aslant.reports.review import write_review

        write_review(results, path)
    else:
        write_splits({None: results}, path, format, labels=False)


def check(data: PathLike, *, sheet: PathLike | None = None, **source: Any) -> dict[str, Any]:
    """A data set's counts, distributions and problems. `sheet` names a contact sheet to write."""
    from aslant.evaluation.checking import survey
    from aslant.reports.contact_sheet import save_contact_sheet

    noted: list[str] = []
    collection = Collection(data, convert_settings(source, Source), noted)
    if sheet:
        save_contact_sheet(collection.everything, Path(sheet))
    return survey(collection, noted)


def _splits(
    data: PathLike | Dataset, source: dict[str, Any], pooled: bool
) -> dict[str | None, Dataset]:
    if isinstance(data, Dataset):
        return {None: data}
    collection = Collection(data, convert_settings(source, Source))
    if pooled or not collection.splits:
        return {None: collection.get(None)}
    # Lists such as trainval and test_inshore repeat the images of others.
    usual = [name for name in SPLITS if name in collection.splits]
    splits: dict[str | None, Dataset] = {name: collection.own_split(name) for name in usual}
    for name in sorted(set(collection.splits) - set(usual)):
        written = {id(sample) for part in splits.values() for sample in part}
        if written.issuperset(map(id, own := collection.own_split(name))):
            _log.warning("The split %s is not written: its images are in the others.", name)
        else:
            splits["train" if name == "trainval" and "train" not in splits else name] = own
    return splits


def convert(
    data: PathLike | Dataset,
    output: PathLike,
    to: str | None = None,
    *,
    split: Sequence[float] | None = None,
    seed: int = 0,
    tile: int | None = None,
    overlap: int | None = None,
    **source: Any,
) -> dict[str, int]:
    """Write a data set in another format. Returns the number of images read for each split.

    `split` shares all the images out anew, as train, val and test ratios such as (8, 1, 1).
    `tile` cuts them up after that, with an `overlap` of a fifth unless given. The other keywords
    are those of `read_dataset`.
    """
    output = Path(output)
    format = output_format(output, "dota-labels" if to == "dota" else to)
    if not isinstance(data, Dataset) and output.exists() and output.samefile(data):
        raise AslantError(f"The output {output} is the input. Give another name.")
    if split and not (2 <= len(split) <= 3 and min(split) >= 0 and 0 < sum(split) < 1e9):
        raise AslantError("A split is two or three ratios, such as 8:1:1.")
    if tile and format not in FOLDER_FORMATS:
        raise AslantError(f"Tiles need a format that keeps images: {', '.join(FOLDER_FORMATS)}.")
    splits = _splits(data, source, pooled=bool(split) or format == "html")
    if split:
        parts = zip(SPLITS, splits[None].split(split, seed), strict=False)
        splits = {name: part for name, part in parts if len(part)}
    samples = [sample for part in splits.values() for sample in part]
    if any(x.unlabelled or x.min_size or (x.area is not None and not tile) for x in samples):
        _log.warning("No format holds what was left unlabelled, so other tools see background.")

    def images(part: Dataset) -> Iterable[Detections]:
        if not tile:
            return (sample.objects for sample in part)
        shared = tile // 5 if overlap is None else overlap
        return itertools.chain.from_iterable(cut_tiles(sample, tile, shared) for sample in part)

    if format == "html":
        write(images(splits[None]), output, format)
    else:
        results = {name: images(part) for name, part in splits.items()}
        for path in write_splits(results, output, format, labels=True):
            clear_drafts(path)
    return {name or "all": len(part) for name, part in splits.items()}
