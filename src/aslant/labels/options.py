"""What the user says about a data set that its files do not."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from aslant.spec import Scale

_Ratio = Annotated[float, Meta(gt=0, le=1e9)]


class Source(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """The keywords of `read_dataset`, and a recipe's `[sources.NAME]`. See docs/labels.md."""

    # How to read it
    images: str | None = None  # a folder or one image, where they are not with the labels
    layer: str | None = None  # among several GIS layers
    class_field: str | None = None  # of a GIS layer
    level: Literal[1, 2, 3] = 1  # of HRSC2016's classes
    class_map: dict[str, str] = {}
    scale: Scale | None = None
    resplit: tuple[_Ratio, _Ratio, _Ratio] | None = None  # all of it anew, as train, val and test
    seed: Annotated[int, Meta(ge=0)] = 0  # of that
    symmetric: tuple[str, ...] = ()  # classes whose outlines are boxed along their mirror axis

    # What it labels
    area: str | None = None  # a polygon layer
    classes: tuple[str, ...] | None = None
    min_size: Annotated[float, Meta(ge=0, le=1e6)] = 0
    only_in: dict[str, Literal["present"] | tuple[str, ...]] = {}  # class: image patterns
    not_with: dict[str, tuple[str, ...]] = {}  # class: those in whose images it was left out
