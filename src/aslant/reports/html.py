"""Pages that need nothing but a browser: every picture, style and script is inside."""

import base64
from pathlib import Path
from typing import Any

import jinja2

from aslant.drawing import colour, encode
from aslant.files import replacing
from aslant.imagery.resampling import Pixels

_PAGES = jinja2.Environment(
    loader=jinja2.PackageLoader("aslant.reports", "pages"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
)


def as_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def jpeg_link(pixels: Pixels) -> str:
    return f"data:image/jpeg;base64,{as_base64(encode(pixels, '.jpg', quality=80))}"


def css_colour(label: int) -> str:
    return "#{:02x}{:02x}{:02x}".format(*colour(label))


def write_page(template: str, path: Path, **values: Any) -> None:
    with replacing(path) as draft, draft.open("wb") as file:
        _PAGES.get_template(template).stream(values).dump(file, "utf-8", "replace")
