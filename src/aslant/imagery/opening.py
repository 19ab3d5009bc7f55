"""Opening an image in GDAL, without a connection that nobody asked for."""

import re
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from aslant.errors import AslantError
from aslant.files import PathLike
from aslant.imagery.references import companions, named_by_vrt

# GDAL goes by content, whatever the suffix, and a file in these formats can name a server.
_FETCHING_DRIVERS = frozenset(
    ("DAAS", "DERIVED", "EEDA", "EEDAI", "GTI", "HTTP", "KMLSUPEROVERLAY", "MRF", "NGW", "OGCAPI"),
) | {"PLMOSAIC", "STACIT", "STACTA", "VRT", "WCS", "WMS", "WMTS"}
_OPTIONS = {
    "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE",  # else each image of a folder costs a listing of all
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": "NO",  # which takes a file that is cut short for a whole one
    "GDAL_VRT_ENABLE_PYTHON": "NO",
}
# For the formats that open further files unchecked. curl knows no such proxy, and gives up.
_OFFLINE = dict.fromkeys(["GDAL_HTTP_PROXY", "GDAL_HTTPS_PROXY"], "none://none")
_OFFLINE["CPL_VSIL_CURL_ALLOWED_FILENAME"] = "none"
_BLOCK_CACHE_BYTES = 64 * 2**20
_DEEPEST_VRT = 8


def is_url(source: object) -> bool:
    return isinstance(source, str) and bool(re.match(r"(https?|s3|gs|az)://|/vsi", source))


class _SmallCache:
    """Holds GDAL's block cache, which is global and 5 % of memory, low while any read lasts."""

    def __init__(self) -> None:
        self._lock, self._readers, self._earlier = threading.Lock(), 0, 0

    def _count(self, change: int) -> None:
        from rasterio.env import get_gdal_config, set_gdal_config

        with self._lock:
            if not self._readers:
                self._earlier = get_gdal_config("GDAL_CACHEMAX")
            self._readers += change
            set_gdal_config("GDAL_CACHEMAX", _BLOCK_CACHE_BYTES if self._readers else self._earlier)

    def __enter__(self) -> None:
        self._count(1)

    def __exit__(self, *_: object) -> None:
        self._count(-1)


_small_cache = _SmallCache()
_held = threading.local()
_reads_urls = threading.Event()


@cache
def _local_drivers() -> list[str]:
    import rasterio

    # A plain photo is no cause for a warning. A filter, since threads cannot share a context.
    warnings.filterwarnings("ignore", category=rasterio.errors.NotGeoreferencedWarning)
    with rasterio.Env() as gdal:
        return [name for name in gdal.drivers() if name not in _FETCHING_DRIVERS]


def _check_parts(path: Path, parts: Iterable[Path], depth: int) -> None:
    """Refuse an image unless all that it refers to are local images."""
    for part in parts:
        if depth >= _DEEPEST_VRT:
            raise AslantError(f"{path} is more than {_DEEPEST_VRT} VRTs deep, or includes itself.")
        with open_raster(part, depth + 1):
            pass


@cache
def _check_vrt(path: Path, modified: int, depth: int) -> None:
    _check_parts(path, named_by_vrt(path), depth)


@contextmanager
def open_raster(source: PathLike, _depth: int = 0) -> Iterator[Any]:
    """A rasterio data set. Whatever goes wrong while it is open is an error that names it."""
    if getattr(_held, "source", None) is source:
        yield _held.file
        return
    import rasterio  # not before it is needed: scoring, for one, opens no image

    drivers, options = _local_drivers(), dict(_OPTIONS)
    shown = str(source).partition("?")[0]
    if is_url(source):
        _reads_urls.set()
    else:
        source = Path(source).absolute()
        if not source.is_file():
            raise AslantError(f"{shown} is not a file. Give the path of an image.")
        # The main thread's options hold for all threads, and would stop another's URL.
        if not (_reads_urls.is_set() and threading.current_thread() is threading.main_thread()):
            options |= _OFFLINE
        if source.suffix.lower() == ".vrt":
            _check_vrt(source, source.stat().st_mtime_ns, _depth)
            drivers = ["VRT"]
    try:
        with (
            rasterio.Env(**options),
            _small_cache,
            rasterio.io.DatasetReader(source, driver=drivers) as file,
        ):
            if isinstance(source, Path):
                _check_parts(source, companions(source, file), _depth)
            yield file
    except UnicodeEncodeError:
        raise AslantError(f"The name of {shown!a} is not UTF-8. Rename it.") from None
    except (rasterio.errors.RasterioError, rasterio._err.CPLE_BaseError) as error:
        reason = re.sub(r"\?\S+", "", str(error.__cause__ or error))
        raise AslantError(
            f"Cannot read {shown}: damaged, cut short or no image ({reason})"
        ) from None


@contextmanager
def held_open(source: PathLike) -> Iterator[None]:
    """Meanwhile this thread's `open_raster` hands out one data set, which saves a photo's time."""
    with open_raster(source) as _held.file:
        _held.source = source
        try:
            yield
        finally:
            _held.source = None


def fingerprint(source: PathLike) -> str:
    """Text that changes when an image does, or any file that it is made of."""
    with open_raster(source) as file:
        if is_url(source):
            return repr((str(source).partition("?")[0], file.profile))
        parts = [Path(name) for name in file.files]
    own = [(str(p), p.stat().st_size, p.stat().st_mtime_ns) for p in parts if p.exists()]
    return repr([own, *(fingerprint(p) for p in parts[1:] if p.suffix.lower() == ".vrt")])
