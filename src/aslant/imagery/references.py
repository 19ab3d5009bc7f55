"""The other files that an image makes GDAL open, in whatever format they turn out to be."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

from aslant.errors import AslantError
from aslant.markup import read_xml

_COMPANIONS = (".ovr", ".OVR", ".msk", ".MSK")
_NAMES_A_FILE = re.compile(r"filename|dataset$|dempath|rpc_dem$", re.IGNORECASE)
_NO_PATH = re.compile(r"\s*(/vsi|\w{2,}:)|.*(://|<)", re.DOTALL)  # such as WMS:host
_DESCRIBED = ("vrtdataset", "vrtrasterband")


def _settings(element: Element) -> Iterator[tuple[str, str]]:
    """All that GDAL acts on, by name. It takes an attribute and an element alike."""
    attributes = {k.lower(): v for k, v in element.items() if isinstance(v, str)}
    yield attributes.get("key", attributes.get("name", "")), element.text or ""
    yield element.tag, element.text or ""
    yield from attributes.items()
    for child in element:
        if not (child.tag.lower() == "metadata" and element.tag.lower() in _DESCRIBED):
            yield from _settings(child)


def _local(name: str, image: Path) -> list[Path]:
    """The files that a name may mean, from the image's folder or the working one."""
    places = [] if _NO_PATH.match(name) else [image.parent / name, Path(name).absolute()]
    if not (found := [place for place in dict.fromkeys(places) if place.is_file()]):
        raise AslantError(
            f"{image} refers to {name[:200]!r}, which is not a local file. "
            "Mend it, or give a remote image by its own URL."
        )
    return found


def named_by_vrt(path: Path) -> list[Path]:
    names = {
        value
        for key, value in _settings(read_xml(path))
        if (_NAMES_A_FILE.search(key) and value.strip())
        or ("srs" in key.lower() and re.match(r"\s*(https?://|/vsi)", value, re.IGNORECASE))
    }
    return [file for name in sorted(names) for file in _local(name, path)]


def companions(path: Path, file: Any) -> list[Path]:
    """The overviews and the mask that an open image has in other files."""
    found = [x for suffix in _COMPANIONS if (x := Path(f"{path}{suffix}")).is_file()]
    tags = {key.upper(): value for key, value in file.tags(ns="OVERVIEWS").items()}
    name = tags.get("OVERVIEW_FILE", "").removeprefix(":::BASE:::")
    return found + (_local(name, path) if name else [])
