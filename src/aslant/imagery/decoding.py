"""Raw values of an image's windows, the same way from GDAL and from an array."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

import cv2
import numpy as np
from numpy.typing import NDArray

from aslant.errors import AslantError
from aslant.files import PathLike
from aslant.imagery.bands import RGB, role
from aslant.imagery.opening import is_url, open_raster

Source = PathLike | NDArray[Any]

MAX_SIDE = 2_000_000
_RAW = ("ENVI", "EHdr")
_LARGEST_WHOLE_JPEG = 2**26  # pixels; a larger one is streamed, which is slower

# For each EXIF orientation: the stored x and y as multiples of the upright x and y
_ORIENTATIONS = {
    "2": (-1, 0, 0, 1),
    "3": (-1, 0, 0, -1),
    "4": (1, 0, 0, -1),
    "5": (0, 1, 1, 0),
    "6": (0, 1, -1, 0),
    "7": (0, -1, -1, 0),
    "8": (0, -1, 1, 0),
}


class Window(NamedTuple):
    left: int
    top: int
    width: int
    height: int


class Header(NamedTuple):
    width: int  # upright
    height: int
    dtype: str
    roles: tuple[str, ...]  # of each band; see `bands.role`
    access: Literal["tiles", "rows", "sequential"] = "tiles"  # the least that must be decoded
    whole_jpeg: bool = False
    nodata: float | None = None
    masked: bool = False  # by a mask band of its own
    decibels: bool = False  # says the file
    palette: NDArray[np.uint8] | None = None  # (N, 4) RGBA
    upright_to_stored: NDArray[np.float64] = np.eye(2, 3)

    @property
    def turned(self) -> bool:
        return bool(self.upright_to_stored.trace() != 2)


def _palette(file: Any) -> NDArray[np.uint8] | None:
    """The file's own, or one for grey that has under 8 bits or in which zero is white."""
    if file.colorinterp[0].name == "palette":
        colours = file.colormap(1)
        return np.array([colours[i] for i in range(len(colours))], np.uint8)
    bits = int(file.tags(1, "IMAGE_STRUCTURE").get("NBITS", 8))
    inverted = file.tags(ns="IMAGE_STRUCTURE").get("MINISWHITE") == "YES"
    if file.count > 1 or file.dtypes[0] != "uint8" or (bits == 8 and not inverted):
        return None
    greys = np.linspace(0, 255, 2**bits).round()[:: -1 if inverted else 1]
    return np.column_stack([greys, greys, greys, np.full_like(greys, 255)]).astype(np.uint8)


def read_header(source: Source) -> Header:
    if isinstance(source, np.ndarray):
        if source.ndim != 3 or not source.size or source.dtype.kind not in "uif":
            raise AslantError(
                f"An image array is height x width x bands of numbers, not {source.shape} of "
                f"{source.dtype}."
            )
        height, width, count = source.shape
        if count > max(4, min(height, width)):
            raise AslantError(f"An array of {source.shape} has its bands first. Put them last.")
        roles = (*RGB, "alpha") if count == 4 and source.dtype == np.uint8 else ("",) * count
        return Header(width, height, source.dtype.name, roles)
    with open_raster(source) as file:
        if not file.count or "complex" in file.dtypes[0]:
            raise AslantError(
                f"{source} holds {'complex values' if file.count else 'several data sets'}. "
                "Extract one real-valued image with gdal_translate."
            )
        if max(file.shape) > MAX_SIDE:
            raise AslantError(f"{source} is over the limit of {MAX_SIDE:,} pixels a side.")
        jpeg = file.driver == "JPEG" and not is_url(source)
        turn = _ORIENTATIONS.get(file.tags().get("EXIF_Orientation") if jpeg else "")
        linear = np.reshape(turn or (1, 0, 0, 1), (2, 2))
        size = np.array([file.width, file.height])
        roles = tuple(map(role, (c.name for c in file.colorinterp), file.descriptions, strict=True))
        raw_bytes = size.prod() * file.count * np.dtype(file.dtypes[0]).itemsize
        if file.driver in _RAW and not is_url(source) and Path(source).stat().st_size < raw_bytes:
            raise AslantError(f"Cannot read {source}: it is cut short.")  # GDAL would fill it in
        plain = jpeg and file.dtypes[0] == "uint8" and file.count in (1, 3)
        rows = file.block_shapes[0][1] >= file.width and file.driver != "VRT"
        flags = {flag.name for flag in file.mask_flag_enums[0]}
        return Header(
            width=int(np.abs(linear[0]) @ size),
            height=int(np.abs(linear[1]) @ size),
            dtype=np.result_type(*file.dtypes).name,
            roles=roles,
            access="sequential" if file.driver in ("JPEG", "PNG") else "rows" if rows else "tiles",
            whole_jpeg=plain and bool(turn or size.prod() <= _LARGEST_WHOLE_JPEG),
            nodata=file.nodata,
            masked=flags == {"per_dataset"},
            decibels=(file.units[0] or "").lower() == "db",
            palette=_palette(file),
            upright_to_stored=np.column_stack([linear, size * (linear.sum(1) < 0)]).astype(float),
        )


class Decoder(Protocol):
    def read(self, bands: Sequence[int], window: Window) -> NDArray[Any]:
        """`(H, W, len(bands))`, with bands counted from 1."""

    def thinned(self, band: int, step: int) -> NDArray[Any]:
        """About every `step`-th value of a band, both ways."""

    def mask(self, window: Window) -> NDArray[np.bool_]:
        """Where the image's mask band says that there is no data."""


class _Array:
    def __init__(self, pixels: NDArray[Any]) -> None:
        self.pixels = pixels

    def read(self, bands: Sequence[int], window: Window) -> NDArray[Any]:
        left, top, width, height = window
        part = self.pixels[top : top + height, left : left + width]
        in_order = list(bands) == list(range(1, part.shape[2] + 1))
        return part if in_order else part[..., np.subtract(bands, 1)]

    def thinned(self, band: int, step: int) -> NDArray[Any]:
        return self.pixels[::step, ::step, band - 1]

    def mask(self, window: Window) -> NDArray[np.bool_]:
        return np.zeros((window.height, window.width), bool)


class _Gdal:
    def __init__(self, file: Any, dtype: str) -> None:
        self.file, self.dtype = file, dtype

    @staticmethod
    def _ranges(window: Window) -> tuple[tuple[int, int], ...]:
        left, top, width, height = window
        return (top, top + height), (left, left + width)

    def read(self, bands: Sequence[int], window: Window) -> NDArray[Any]:
        planes = self.file.read(list(bands), window=self._ranges(window), out_dtype=self.dtype)
        if self.dtype == "uint8" and len(bands) in (3, 4):
            return np.asarray(cv2.merge(list(planes)))  # several times quicker than a transpose
        return np.moveaxis(np.asarray(planes), 0, -1)

    def thinned(self, band: int, step: int) -> NDArray[Any]:
        return np.asarray(
            self.file.read(band, out_shape=[max(1, n // step) for n in self.file.shape])
        )

    def mask(self, window: Window) -> NDArray[np.bool_]:
        return np.asarray(self.file.read_masks(1, window=self._ranges(window)) == 0)


def decode_jpeg(path: PathLike, header: Header, shrink: int = 1) -> NDArray[Any]:
    """Upright, and 1, 2, 4 or 8 times smaller. OpenCV takes under half of GDAL's time."""
    flags = cv2.IMREAD_COLOR_RGB if len(header.roles) == 3 else cv2.IMREAD_GRAYSCALE
    flags |= getattr(cv2, f"IMREAD_REDUCED_GRAYSCALE_{shrink}") if shrink > 1 else 0
    pixels = cv2.imdecode(np.fromfile(path, np.uint8), flags)
    size = -(-header.height // shrink), -(-header.width // shrink)
    if pixels is None or pixels.shape[:2] != size:
        raise AslantError(f"Cannot read {path}: it is damaged or cut short.")
    return np.atleast_3d(pixels)


@contextmanager
def decoder(source: Source, header: Header) -> Iterator[Decoder]:
    if isinstance(source, np.ndarray):
        yield _Array(source)
    elif header.whole_jpeg:
        yield _Array(decode_jpeg(source, header))
    else:
        with open_raster(source) as file:
            yield _Gdal(file, header.dtype)
