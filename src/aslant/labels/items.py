"""A data set's entries, each with its image and the splits that it is in."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from aslant.labels.entries import Entry
from aslant.labels.layers import Layer


@dataclass
class Item:
    entry: Entry
    image: Path | None
    splits: set[str] = field(default_factory=set)
    has_labels: bool = True
    area: Layer | None = None  # the ground that was labelled


class Layout(NamedTuple):
    name: str
    format: str
    items: list[Item]


def background(image: Path, splits: set[str]) -> Item:
    return Item(Entry(image, image.name), image, set(splits), has_labels=False)
