"""Windows of an image, from a file or an array."""

import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from aslant.errors import AslantError
from aslant.files import PathLike

Pixels = NDArray[np.uint8]

BLANK = 114  # the grey beyond an image's edge, in training and in prediction

_PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp")
IMAGE_SUFFIXES = (*_PHOTO_SUFFIXES, ".tif", ".tiff")
# Named, because GDAL goes by content, and a VRT under another suffix could cause a connection.
_DRIVERS = ("GTiff", "JPEG", "PNG", "BMP")


class Window(NamedTuple):
    left: int
    top: int
    width: int
    height: int


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".")


def find_images(sources: Iterable[PathLike]) -> list[Path]:
    """The given files, and the images directly inside the given folders in name order."""
    found: dict[str, Path] = {}
    for source in map(Path, sources):
        if not source.exists():
            raise AslantError(f"{source} does not exist. Give an image or a folder of images.")
        inside = sorted(filter(is_image, source.iterdir())) if source.is_dir() else [source]
        if not inside:
            raise AslantError(f"{source} holds no images ({', '.join(IMAGE_SUFFIXES)}).")
        for path in inside:
            if not found.setdefault(path.name, path).samefile(path):
                raise AslantError(
                    f"{found[path.name]} and {path} have one name, so their results could not be "
                    "told apart. Predict them in separate runs."
                )
    if not found:
        raise AslantError("Give at least one image or folder of images.")
    return list(found.values())


def _open(path: Path) -> Any:
    import rasterio.errors  # a fifth of a second that predicting on photos need not pay
    import rasterio.io

    try:
        with rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR"), warnings.catch_warnings():
            warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
            return rasterio.io.DatasetReader(path, driver=list(_DRIVERS))
    except rasterio.errors.RasterioIOError as error:
        raise AslantError(f"Cannot read {path} as an image: {error}") from None


def image_size(path: Path) -> tuple[int, int]:
    """The upright width and height, without decoding the pixels."""
    with _open(path) as file:
        turned = file.driver == "JPEG" and file.tags().get("EXIF_Orientation") in set("5678")
        return (file.height, file.width) if turned else (file.width, file.height)


def _require_bytes(name: str, dtype: object, bands: int) -> None:
    if dtype != "uint8" or not 1 <= bands <= 4:
        raise AslantError(
            f"{name} has {bands} bands of {dtype}, and Aslant reads 8-bit grey or RGB. "
            "Convert it, for example with gdal_translate -ot Byte -scale -b 1 -b 2 -b 3."
        )


def _as_rgb(pixels: Pixels) -> Pixels:
    """Grey, or RGB, each with or without alpha, as RGB."""
    return pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., :1].repeat(3, axis=2)


def _decode_photo(path: Path) -> Pixels:
    data = np.fromfile(path, np.uint8)
    flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH  # also turns it upright by its EXIF tag
    pixels = cv2.imdecode(data, flags) if len(data) else None
    if pixels is None:
        raise AslantError(f"Cannot read {path} as an image: it is damaged or cut short.")
    return np.asarray(pixels)


class Raster:
    """An 8-bit image read as RGB. Photos are decoded whole, and TIFFs a window at a time."""

    def __init__(self, source: PathLike | NDArray[Any]) -> None:
        self._file = None
        self.name = "" if isinstance(source, np.ndarray) else Path(source).name
        if isinstance(source, np.ndarray):
            pixels = source
        elif not Path(source).is_file():
            raise AslantError(f"{source} is not a file. Give the path of an image.")
        elif Path(source).suffix.lower() in _PHOTO_SUFFIXES:
            pixels = _decode_photo(Path(source))
        else:
            self._file = file = _open(Path(source))
            _require_bytes(str(source), file.dtypes[0], file.count)
            self.width, self.height = int(file.width), int(file.height)
            return
        if pixels.ndim not in (2, 3) or not pixels.size:
            raise AslantError(f"An image array is height x width x bands, not {pixels.shape}.")
        pixels = np.atleast_3d(pixels)
        _require_bytes(self.name or "The array", pixels.dtype, pixels.shape[2])
        self._pixels = _as_rgb(pixels)
        self.height, self.width = pixels.shape[:2]

    def read(self, window: Window | None = None, scale: float = 1.0) -> Pixels:
        """`(H, W, 3)` pixels of a window, or of everything; each side is scaled and rounded."""
        left, top, width, height = window = window or Window(0, 0, self.width, self.height)
        if self._file is None:
            pixels = self._pixels[top : top + height, left : left + width]
        else:
            pixels = self._read_file(self._file, window)
        size = max(1, round(width * scale)), max(1, round(height * scale))
        if size == (width, height):
            return pixels
        method = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
        return np.asarray(cv2.resize(pixels, size, interpolation=method))

    @staticmethod
    def _read_file(file: Any, window: Window) -> Pixels:
        left, top, width, height = window
        try:
            bands = file.read(window=((top, top + height), (left, left + width)))
        except OSError:
            raise AslantError(f"Cannot read {file.name}: it is damaged or cut short.") from None
        if file.colorinterp[0].name == "palette":
            colours = file.colormap(1)
            table = np.array([colours.get(i, (0, 0, 0))[:3] for i in range(256)], np.uint8)
            return np.asarray(table[bands[0]])
        return np.ascontiguousarray(_as_rgb(np.moveaxis(bands, 0, -1)))
