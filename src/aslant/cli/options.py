"""Options and output that several subcommands share."""

import tomllib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Group, Parameter

from aslant.errors import AslantError

Output = Annotated[Path, Parameter(name=["--output", "-o"])]
Assignments = Annotated[list[str] | None, Parameter(name="--set")]
Json = Annotated[bool, Parameter(name="--json", help="Print JSON.")]


def listed[T](
    text: str | None, kind: Callable[[str], T], flag: str, mark: str = ","
) -> list[T] | None:
    """The values in an option such as `--bands 3,2,1`."""
    try:
        return None if text is None else [kind(part.strip()) for part in text.split(mark)]
    except ValueError:
        raise AslantError(f"{flag} takes numbers with {mark!r} between, not {text!r}.") from None


def assigned(texts: Sequence[str] | None, flag: str) -> dict[str, str]:
    """The pairs in a repeated option such as `--set key=value`."""
    if bad := next((text for text in texts or () if "=" not in text), None):
        raise AslantError(f"{flag} takes two things joined by '=', not {bad!r}.")
    return {key.strip(): value.strip() for key, value in (x.split("=", 1) for x in texts or ())}


def _value(text: str) -> Any:
    """A TOML value, which here needs no quotes or brackets."""
    try:
        return tomllib.loads(f"v = {text.lower() if text in ('True', 'False') else text}")["v"]
    except tomllib.TOMLDecodeError:
        if "," in text or text.startswith("["):
            return [_value(part.strip()) for part in text.strip("[]()").split(",")]
        return text


def assigned_settings(texts: Sequence[str] | None) -> dict[str, Any]:
    """The training settings of `--set`."""
    from aslant.training.recipe import resolve

    settings = {k.replace("-", "_"): _value(v) for k, v in assigned(texts, "--set").items()}
    resolve(settings)  # keeps `--set output=...` and the like from reaching a call
    return settings


@Parameter(name="*", group=Group("Reading labels"))
@dataclass(frozen=True, kw_only=True)
class Reading:
    """
    Args:
        images: The images' folder, or the one image, where they are not with the labels.
        area: A polygon layer of the ground that was labelled.
        layer: The GIS layer that holds the objects, where there are several.
        class_field: The field of a GIS layer that holds the class.
        level: HRSC2016's classes: 1 is ship, 2 its groups, 3 its types.
        class_map: Rename a class, as OLD=NEW, or drop it, as OLD=. May be repeated.
    """

    images: Path | None = None
    area: Path | None = None
    layer: str | None = None
    class_field: str | None = None
    level: int | None = None
    class_map: list[str] | None = None

    def keywords(self) -> dict[str, Any]:
        return asdict(self) | {"class_map": assigned(self.class_map, "--class-map") or None}


@Parameter(name="*", group=Group("Running a model"))
@dataclass(frozen=True, kw_only=True)
class Running:
    """
    Args:
        scale: Resample the images by this, whatever the model and the resolution say.
        gsd: The images' metres a pixel, in place of what they say.
        bands: The bands to use, counted from 1, such as 3,2,1.
        values: What a deep image holds: linear, power or decibels. By default it is guessed.
        scales: Also try other sizes, as factors such as 0.5,1,1.5.
        flip: Also try each tile mirrored both ways.
        device: cpu, cuda, cuda:N or mps.
        precision: fp32, bf16, or auto: bf16 where the hardware has it.
    """

    scale: float | None = None
    gsd: float | None = None
    bands: str | None = None
    values: str = "auto"
    scales: str = "1"
    flip: bool = False
    device: str = "cpu"
    precision: str = "auto"

    def keywords(self) -> dict[str, Any]:
        bands, scales = listed(self.bands, int, "--bands"), listed(self.scales, float, "--scales")
        return asdict(self) | {"bands": bands, "scales": scales}


READING, RUNNING = Reading(), Running()


def print_table(rows: Iterable[Sequence[object]], text_columns: int = 1) -> None:
    """Aligned columns: the first ones to the left, the numbers after them to the right."""
    table = [list(map(str, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        cells = [
            cell.ljust(width) if i < text_columns else cell.rjust(width)
            for i, (cell, width) in enumerate(zip(row, widths, strict=True))
        ]
        print("  ".join(cells).rstrip())
