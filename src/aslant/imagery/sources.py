"""Finding images, and naming them."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from aslant.errors import AslantError
from aslant.files import PathLike
from aslant.imagery.opening import is_url, open_raster

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".jp2", ".j2k"),
    *(".vrt", ".img", ".ntf", ".nitf"),
)

PREVIEW_SUFFIX = ".preview.jpg"


def file_name(source: PathLike) -> str:
    """The last part of a path or URL. A query, which may hold a secret, is left out."""
    return Path(urlsplit(str(source)).path if is_url(source) else source).name


def is_image(path: Path) -> bool:
    """By its name. Hidden files and Aslant's own previews are not."""
    ours = path.name.startswith(".") or path.name.endswith(PREVIEW_SUFFIX)
    return path.suffix.lower() in IMAGE_SUFFIXES and not ours


def distinct_names(sources: Sequence[PathLike]) -> list[str]:
    """File names; or, if some are the same, paths from the folder that holds them all."""
    names = list(map(file_name, sources))
    if len(set(names)) == len(names):
        return names
    paths = [urlsplit(str(s)).path if is_url(s) else Path(s).absolute() for s in sources]
    top = os.path.commonpath([Path(path).parent for path in paths])
    return [Path(path).relative_to(top).as_posix() for path in paths]


def _images_in(folder: Path) -> list[Path]:
    """Without those that a VRT among them is made of, whose objects would be counted twice."""
    images, parts = sorted(filter(is_image, folder.iterdir())), set[Path]()
    for mosaic in (path for path in images if path.suffix.lower() == ".vrt"):
        with suppress(AslantError), open_raster(mosaic) as file:
            parts.update(Path(name).resolve() for name in file.files[1:])
    return [path for path in images if not parts or path.resolve() not in parts]


def find_images(sources: Iterable[PathLike]) -> list[PathLike]:
    """The given files and URLs, and the images directly inside the given folders, each once."""
    found: dict[object, PathLike] = {}
    for source in sources:
        if is_url(source):
            found[source] = source
            continue
        path = Path(source)
        if not path.exists():
            raise AslantError(f"{path} does not exist. Give an image or a folder of images.")
        inside = _images_in(path) if path.is_dir() else [path]
        if not inside:
            raise AslantError(f"{path} holds no images ({', '.join(IMAGE_SUFFIXES)}).")
        for image in inside:
            found.setdefault(image.resolve(), image)
    if not found:
        raise AslantError("Give at least one image or folder of images.")
    return list(found.values())
