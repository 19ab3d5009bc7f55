"""Training settings: one flat set of keys for Python, TOML files and `--set`."""

import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from aslant.errors import AslantError
from aslant.files import read_text
from aslant.labels.options import Source
from aslant.presets import Settings
from aslant.settings import check_keys, convert
from aslant.spec import Architecture, Count, Overlap, Scale, Share, Shrinking, Side, Values

_Positive = Annotated[float, Meta(gt=0, le=1e9)]
_Amount = Annotated[float, Meta(ge=0, le=1e9)]
_Whole = Annotated[int, Meta(ge=0, le=2**32)]

LENGTH_KEYS = ("time", "epochs", "steps")
_UNITS = {"h": 3600, "m": 60, "s": 1}


def source_names(path: Path) -> list[str]:
    """What a recipe may call a data set: its path or name, a label file's folder, or "*"."""
    full = path.absolute()
    return [str(path), full.name, full.stem, *([full.parent.name] if path.is_file() else []), "*"]


class Recipe(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How a network is trained. docs/training.md explains each key."""

    # Length: at most one of these, and 12 epochs if none
    time: str | None = None
    epochs: _Positive | None = None
    steps: Annotated[int, Meta(ge=1)] | None = None

    # Data
    train_on: Annotated[tuple[str, ...], Meta(min_length=1)] = ("train",)
    bands: tuple[Count, ...] | None = None
    values: Values = "auto"
    clip_sigmas: _Positive | None = None
    classes: tuple[str, ...] | None = None
    class_map: dict[str, str] = {}
    sources: dict[str, Source] = {}
    teacher: str | None = None
    distil: _Amount = 0

    # Crops
    scale: Scale | None = None
    coarse: Shrinking | None = None
    crop: Side = 320
    batch: Count = 4
    near_object: Share = 0.85
    balance: Share = 0
    favour: dict[str, _Positive] = {}
    mosaic: Share = 0
    rotate: Share = 0.75
    flip: bool = True
    zoom: Annotated[float, Meta(ge=1, le=8)] = 1.3
    sizes: Annotated[tuple[Annotated[float, Meta(ge=0.4, le=4)], ...], Meta(min_length=1)] = (1,)
    colour: Share = 0.25
    false_colour: Share = 0
    degrade: Share = 0
    paste: Share = 0
    black_margin: Share = 0
    cache_gb: _Amount = 4

    # Weights
    pretrained: bool | str = True
    frozen_stages: Literal[0, 1, 2, 3, 4] = 1
    frozen_norm: bool = False
    optimizer: Literal["adamw", "adam", "sgd", "muon"] = "muon"
    learning_rate: _Positive = 1e-3
    backbone_rate: _Amount = 1.0
    weight_decay: _Amount = 0.05
    clip: _Positive = 35
    schedule: Literal["linear", "steps"] = "linear"
    milestones: tuple[Share, ...] = (8 / 12, 11 / 12)
    warmup: _Whole = 100
    average: Annotated[float, Meta(ge=0, lt=1)] = 0.998

    # The run
    seed: _Whole = 0
    device: str = "auto"
    precision: Literal["auto", "bf16", "fp16", "fp32"] = "auto"
    devices: Annotated[int, Meta(ge=1, le=64)] = 1
    workers: Annotated[int, Meta(ge=0, le=256)] | None = None
    compile: bool = False
    validations: Count = 4
    checkpoint_seconds: _Amount = 90

    # Stored with the model
    terms: str | None = None
    tile: Side = 640
    overlap: Overlap = 0.25
    int8: bool = False
    min_score: Share | None = None
    nms_iou: Share = 0.1

    def __post_init__(self) -> None:
        if sum(getattr(self, key) is not None for key in LENGTH_KEYS) > 1:
            raise ValueError("give only one of time, epochs and steps")
        if self.distil and not self.teacher:
            raise ValueError("distil needs a teacher")
        if self.time is not None and not self.seconds:
            raise ValueError(f"time {self.time!r} is not a duration such as 90s, 30m or 1h30m")

    def source(self, path: Path, **given: Any) -> Source:
        """How to read a data set: its table, by its path or name, under what is `given`."""
        table = next((self.sources[x] for x in source_names(path) if x in self.sources), Source())
        values = overlay(msgspec.to_builtins(table), given)
        return convert(values | {"class_map": self.class_map | values.get("class_map", {})}, Source)

    @property
    def seconds(self) -> float | None:
        """The wall-clock budget, if there is one."""
        part = r"(\d+(?:\.\d+)?) *(h|m|s)(?:in)? *"
        if self.time is None or not re.fullmatch(f"(?:{part})+", self.time.lower()):
            return None
        return sum(float(n) * _UNITS[unit] for n, unit in re.findall(part, self.time.lower()))


def read_recipe(path: Path) -> Settings:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise AslantError(f"{path} is not valid TOML: {error}.") from None
    except RecursionError:
        raise AslantError(f"{path} is nested too deeply to be a recipe.") from None


def overlay(base: Settings, changes: Settings) -> Settings:
    """`base` with `changes` on top. A new length replaces the old one, whichever key it had."""
    changes = {key: value for key, value in changes.items() if value is not None}
    if any(key in changes for key in LENGTH_KEYS):
        base = {key: value for key, value in base.items() if key not in LENGTH_KEYS}
    return base | changes


def resolve(settings: Settings) -> tuple[Architecture, Recipe]:
    """Check flat settings, and sort them into the network's and the training's."""
    network = Architecture.__struct_fields__
    check_keys(settings, network + Recipe.__struct_fields__)
    return (
        convert({k: v for k, v in settings.items() if k in network}, Architecture),
        convert({k: v for k, v in settings.items() if k not in network}, Recipe),
    )


def flatten(architecture: Architecture, recipe: Recipe) -> dict[str, Any]:
    """The inverse of `resolve`, without the keys that are unset."""
    return overlay(msgspec.to_builtins(architecture), msgspec.to_builtins(recipe))
