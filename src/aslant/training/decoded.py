"""Decoding each training image once: into memory while a budget lasts, and then onto disk."""

import hashlib
import logging
import random
import shutil
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from aslant.errors import AslantError
from aslant.files import replacing
from aslant.inference.detector import THREADS
from aslant.progress import track
from aslant.training.patches import Patch

_log = logging.getLogger(__name__)


def _file_of(patch: Patch, folder: Path) -> Path:
    raster = patch.sample.raster
    facts = raster.fingerprint, raster.chosen, raster.values, patch.window, patch.scale
    return folder / hashlib.sha256(repr(facts).encode()).hexdigest()


def _hold(patch: Patch) -> None:
    pixels, top = np.empty(patch.shape, np.uint8), 0
    for strip in patch.strips():
        pixels[top : top + len(strip)], top = strip, top + len(strip)
    patch.decoded = pixels


def _spill(patch: Patch, path: Path) -> None:
    if not path.exists():  # from before a resume, or from another process of the run
        with replacing(path) as draft, draft.open("wb") as file:
            for strip in patch.strips():
                file.write(np.ascontiguousarray(strip).data)
    patch.decoded = path


def _check_room(needed: float, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if needed > shutil.disk_usage(folder).free:
        raise AslantError(
            f"The decoded images need {needed / 1e9:.1f} GB more in {folder.parent}. Make room, "
            "raise cache_gb, or convert the images to tiled GeoTIFFs, which are read in place."
        )
    _log.info("%.1f GB of decoded images will wait in %s until the run ends.", needed / 1e9, folder)


@contextmanager
def decoded(patches: Sequence[Patch], budget: float, folder: Path, seed: int = 0) -> Iterator[None]:
    """Meanwhile no crop decodes more than it shows. At most `budget` bytes stay in memory.

    The folder goes at the end, unless that is an error. Processes that share it give different
    seeds, and so share the work.
    """
    ranked = sorted(patches, key=lambda patch: np.prod(patch.shape))
    count = np.count_nonzero(np.cumsum([np.prod(patch.shape) for patch in ranked]) <= budget)
    # Any window of a tiled file is quick to read as it is.
    large = [x for x in ranked[count:] if x.sample.raster.header.access != "tiles"]
    random.Random(seed).shuffle(large)
    files = [(patch, _file_of(patch, folder)) for patch in large]
    if needed := sum(np.prod(patch.shape) for patch, path in files if not path.exists()):
        _check_room(float(needed), folder)
    pool = ThreadPoolExecutor(THREADS)
    try:
        jobs = [pool.submit(_hold, patch) for patch in ranked[:count]]
        for job in track(jobs + [pool.submit(_spill, *x) for x in files], "Reading images"):
            job.result()
    finally:
        pool.shutdown(cancel_futures=True)
    yield
    shutil.rmtree(folder, ignore_errors=True)
