"""What the writers of whole data sets share: a copy of each image, beside its labels."""

import itertools
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from aslant.drawing import encode
from aslant.errors import AslantError
from aslant.labels.dataset import image_stem
from aslant.labels.detections import Detections

_SELF_CONTAINED = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".jp2")


def put(path: Path, text: str) -> None:
    """Write into a draft folder, which is itself put in place atomically."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8", newline="")


def whole_images(parts: Iterable[Detections]) -> Iterator[Detections]:
    """Join the parts in which a large image's objects come."""
    for _, group in itertools.groupby(parts, lambda part: (part.image, part.raster)):
        yield Detections.concatenate(list(group))


def stored(parts: Iterable[Detections], folder: Path) -> Iterator[Detections]:
    """Copy each image into a folder, and yield its objects under the name that it has there."""
    folder.mkdir(parents=True, exist_ok=True)
    taken = set()
    for number, objects in enumerate(whole_images(parts)):
        name = objects.image.replace("\\", "/").replace("/", "_").lstrip(".") or f"image-{number}"
        stem, raster = image_stem(name), objects.raster
        if stem.casefold() in taken:
            raise AslantError(f"Two images would share the label file of {stem!r}. Rename one.")
        taken.add(stem.casefold())
        if (
            raster
            and isinstance(raster.source, str | Path)
            and Path(raster.source).is_file()
            and ((suffix := Path(raster.source).suffix).lower() in _SELF_CONTAINED)
        ):
            name = stem + suffix
            shutil.copyfile(raster.source, folder / name)
        elif raster:
            name = f"{stem}.png"
            (folder / name).write_bytes(encode(raster.for_people().read(), ".png"))
        yield replace(objects, image=name)
