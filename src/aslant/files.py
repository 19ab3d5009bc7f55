"""Reading text and writing outputs atomically."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from aslant.errors import AslantError

PathLike = str | os.PathLike[str]

MAX_TEXT_BYTES = 2**30


def read_text(path: Path) -> str:
    """The UTF-8 text of a file, without a byte-order mark and with newlines as `\\n`."""
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise AslantError(f"{path} is over the limit of 1 GiB for a text file. Split it.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise AslantError(f"{path} is not UTF-8 text ({error.reason}). Save it as UTF-8.") from None
    if "\0" in text:
        raise AslantError(f"{path} is not UTF-8 text (it holds zero bytes). Save it as UTF-8.")
    return text


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft path that takes the place of `path` once the block ends without an error."""
    if path.is_dir():
        raise AslantError(f"{path} is a folder. Give the name of a file to write.")
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.draft")
    try:
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_bytes(path: Path, data: bytes) -> None:
    """Write a whole file, or leave what was there."""
    with replacing(path) as draft:
        draft.write_bytes(data)
