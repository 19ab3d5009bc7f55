"""Checking the settings that users type."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from aslant.errors import AslantError, unknown


def check_keys(settings: Mapping[str, Any], known: Iterable[str]) -> None:
    if strangers := settings.keys() - known:
        raise unknown("setting", min(strangers), known)


def convert[T: msgspec.Struct](settings: Mapping[str, Any], kind: type[T]) -> T:
    """Settings as a checked struct. None stands for the default, and one value for a list of it."""
    check_keys(settings, kind.__struct_fields__)
    own = {k: str(v) if isinstance(v, Path) else v for k, v in settings.items() if v is not None}
    for field in msgspec.inspect.type_info(kind).fields:  # type: ignore[attr-defined]
        kinds = getattr(field.type, "types", [field.type])
        listed = isinstance(kinds[0], msgspec.inspect.VarTupleType)
        if listed and isinstance(own.get(field.name), str | int | float):
            own[field.name] = [own[field.name]]
    try:
        return msgspec.convert(own, kind)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$.")
        key = re.split(r"[`\[.]", place)[0]
        value = f" {key} = {own[key]!r}" if key in own else ""
        raise AslantError(f"Bad setting{value}: {problem}.") from None
