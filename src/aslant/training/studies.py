"""A study file: rows of settings that are each trained over the same seeds."""

import re
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from msgspec import Meta, Struct

from aslant.errors import AslantError
from aslant.presets import DEFAULT_PRESET, Settings, preset
from aslant.settings import convert
from aslant.spec import Side
from aslant.training.recipe import overlay, read_recipe, resolve


class Row(NamedTuple):
    name: str
    model: str
    settings: Settings  # on top of the preset's
    published: dict[str, float]

    @property
    def folder(self) -> str:
        """Its name as far as any file system takes it. A sign is kept, since it may be all."""
        return re.sub(r"[^\w+-]+", "-", self.name.lower()).strip("-")


class _Row(Struct, frozen=True, forbid_unknown_fields=True):
    name: Annotated[str, Meta(pattern=r"\w", max_length=80)]
    model: str | None = None
    set: dict[str, Any] = {}
    published: dict[str, float] = {}


class Study(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """docs/studies.md explains each key."""

    rows: Annotated[tuple[_Row, ...], Meta(min_length=1, max_length=1000)]
    model: str = DEFAULT_PRESET
    recipe: str | None = None
    set: dict[str, Any] = {}
    seeds: Annotated[tuple[int, ...], Meta(min_length=1, max_length=100)] = (0,)
    split: str = "val"
    side: Side = 1024
    classes: Annotated[int, Meta(ge=1, le=10_000)] = 15


def read_study(path: Path, changes: Settings) -> tuple[Study, list[Row]]:
    """The study, and its rows with all their settings checked. `changes` go on top of each."""
    changes, content = dict(changes), read_recipe(path)
    own: Settings = {key: changes.pop(key) for key in ("model", "seeds") if key in changes}
    try:
        study = convert(overlay(content, own), Study)
    except AslantError as error:
        raise AslantError(f"{path}: {error}") from None
    shared = overlay(read_recipe(path.parent / study.recipe) if study.recipe else {}, study.set)
    rows: dict[str, Row] = {}
    for given in study.rows:
        settings = overlay(overlay(shared, given.set), changes)
        row = Row(given.name, given.model or study.model, settings, given.published)
        try:
            resolve(overlay(preset(row.model), settings))
        except AslantError as error:
            raise AslantError(f"{path}, row {row.name!r}: {error}") from None
        if (other := rows.setdefault(row.folder, row)) is not row:
            raise AslantError(f"{path}: rows {other.name!r} and {row.name!r} need distinct names.")
    if len(set(study.seeds)) < len(study.seeds):
        raise AslantError(f"{path}: a seed is repeated, which would hide the spread.")
    return study, list(rows.values())
