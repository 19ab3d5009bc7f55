"""What a model file says about itself."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from aslant.errors import AslantError

FORMAT = 3
METADATA_KEY = "aslant"
COUNTS_KEY = "aslant_counts"  # in ONNX files, whose folded weights cannot be counted
SIZE_STEP = 32  # a network's input is a multiple of its coarsest backbone stride
NO_TERMS = "Not stated: those of its training data and pretrained weights apply."

Count = Annotated[int, Meta(ge=1, le=100_000)]
Width = Annotated[int, Meta(ge=4, le=8192, multiple_of=4)]
Depth = Annotated[int, Meta(ge=0, le=100)]
Kernel = Annotated[int, Meta(ge=1, le=99)]
Share = Annotated[float, Meta(ge=0, le=1)]
Scale = Annotated[float, Meta(ge=0.01, le=16)]
Shrinking = Annotated[float, Meta(ge=0.1, le=0.7)]
Side = Annotated[int, Meta(ge=64, le=8192, multiple_of=SIZE_STEP)]
Overlap = Annotated[float, Meta(ge=0.05, le=0.5)]
Values = Literal["auto", "linear", "power", "decibels"]
Expert = Literal["fc", "conv", "double"]


class Architecture(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Backbone x refiner x neck x head. The defaults are Oriented R-CNN's published settings."""

    backbone: str = "resnet50.tv_in1k"  # "mihe", "swift", or a timm name
    refiner: Literal["none", "eaam", "mihe"] = "none"
    neck: Literal["fpn", "pafpn", "top-down"] = "fpn"
    head: Literal["rcnn", "retina", "swift"] = "rcnn"
    neck_width: Width = 256
    midpoint: bool = True  # anchors regress midpoint offsets, not an angle

    # The "mihe" backbone; "swift" has the widths and blocks too
    stem_width: Width = 32
    stage_widths: tuple[Width, Width, Width, Width] = (64, 128, 256, 512)
    stage_blocks: tuple[Depth, Depth, Depth, Depth] = (4, 12, 20, 4)
    stage_kernel: Literal[1, 3] = 1
    stage_ffn: Literal["gated", "convs"] = "gated"
    drop_path: Annotated[float, Meta(ge=0, lt=1)] = 0.1
    side_branches: bool = False  # in "swift"'s blocks; export folds them away

    # MCI and HEA, in that backbone and in the "mihe" refiner
    mci: bool = True
    mci_kernels: Annotated[tuple[Kernel, ...], Meta(min_length=2)] = (3, 5, 7, 9, 11)
    mci_dense: bool = False
    hea: bool = True
    hea_kernels: tuple[Kernel, Kernel, Kernel] = (7, 11, 11)  # pool, horizontal, vertical
    hea_growth: Annotated[int, Meta(ge=0, le=8, multiple_of=2)] = 2
    hea_stages: tuple[Literal[1, 2, 3, 4], ...] = (1, 2, 3, 4)
    hea_global: bool = False
    refiner_reduction: Literal[1, 2, 4, 8] = 4

    # The "eaam" refiner
    eaam_dilations: Annotated[tuple[Kernel, ...], Meta(min_length=1)] = (1, 2, 3)

    # The "rcnn" head
    anchor_samples: Count = 256
    proposals: Count = 2000
    roi_samples: Count = 512
    roi_jitter: Annotated[int, Meta(ge=0, le=10_000)] = 0
    roi_width: Width = 1024
    experts: Annotated[tuple[Expert, ...], Meta(min_length=1, max_length=64)] = ("fc",)
    top_k: Count = 2

    # The "retina" and "swift" heads
    tower_depth: Depth = 4
    tower_norm: bool = False  # GroupNorm in "retina"'s towers
    overlap_loss: bool = False  # "retina" learns its boxes' exact IoU, and scores them by it
    crowd_discount: Share = 0  # in "swift"'s loss; at 1 a full car park weighs as a few ships do

    @property
    def from_timm(self) -> bool:
        return self.backbone not in ("mihe", "swift")

    def __post_init__(self) -> None:
        for name in ("mci_kernels", "hea_kernels"):
            if any(size % 2 == 0 for size in getattr(self, name)):
                raise ValueError(f"{name} must be odd sizes")


class Picked(Struct, frozen=True, forbid_unknown_fields=True):
    """The bands that were named for training, and the roles of those images' bands."""

    bands: tuple[Count, ...]
    among: tuple[str, ...]


class Coarse(Struct, frozen=True, forbid_unknown_fields=True):
    """A second pass over a shrunken image, for objects that the first cannot take in."""

    factor: Shrinking  # on the model's scale
    length: Count  # at about which it takes over, in the first pass's pixels


class ModelSpec(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """All that prediction needs besides the weights; stored as JSON in every model file."""

    format: int = FORMAT
    name: str
    architecture: Architecture
    classes: Annotated[tuple[str, ...], Meta(min_length=1)]
    # Those three, "grey", or band numbers counted from 1
    bands: Annotated[tuple[str, ...], Meta(min_length=1, max_length=64)] = ("red", "green", "blue")
    picked: Picked | None = None
    values: Values = "auto"  # what its deep training images held
    clip_sigmas: float | None = None  # pixels are held within this many deviations of the mean
    scale: Scale = 1.0  # imagery is resampled by this before the network sees it
    coarse: Coarse | None = None
    gsd: tuple[float, float] | None = None  # metres a pixel that it knows at that scale, if stated
    tile: Side = 1024  # the largest input, in resampled pixels
    overlap: Overlap = 0.25  # of neighbouring tiles, as a share of `tile`
    fixed_tile: bool = False  # the backbone takes no other size
    min_score: Share = 0.5
    nms_iou: Share = 0.1
    data: tuple[str, ...] = ()  # names of the training sets
    terms: str = NO_TERMS

    def to_json(self) -> str:
        return msgspec.json.encode(self).decode()


class _Versioned(Struct):
    format: int


def parse_versioned[T](text: str | None, kind: type[T], path: Path) -> T:
    """Parse the JSON that describes the model file or checkpoint at `path`."""
    if text is None:
        raise AslantError(f"{path} is not an Aslant model: it holds no model description.")
    try:
        version = msgspec.json.decode(text, type=_Versioned).format
        if version > FORMAT:
            raise AslantError(
                f"{path} has format {version}, and this Aslant reads up to {FORMAT}. Upgrade it."
            )
        return msgspec.json.decode(text, type=kind)
    except msgspec.DecodeError as error:
        raise AslantError(f"{path} does not describe an Aslant model: {error}.") from None
