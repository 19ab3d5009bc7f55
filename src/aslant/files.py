"""Reading text and writing outputs atomically."""

import errno
import glob
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from aslant.errors import AslantError

PathLike = str | os.PathLike[str]

_FULL = errno.ENOSPC, errno.EFBIG, errno.EDQUOT

MAX_TEXT_BYTES = 2**30
MAX_ENTRIES = 20_000_000
# What starts an entry, and its name. In any other text, an entry is a line.
_ENTRIES = {".xml": (b"<", "tags"), ".vrt": (b"<", "tags")}
_ENTRIES |= dict.fromkeys([".json", ".geojson"], (b"[{", "lists and objects"))


def check_size(path: Path) -> None:
    if not path.is_file():
        raise AslantError(f"{path} is not a file.")
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise AslantError(f"{path} is over the limit of 1 GiB for a text file. Split it.")


def check_text(path: Path) -> None:
    """Refuse a text file that is too large to parse, without holding it in memory."""
    check_size(path)
    if path.stat().st_size > MAX_ENTRIES:
        marks, name = _ENTRIES.get(path.suffix.lower(), (b"\n", "lines"))
        with path.open("rb") as file:
            count = sum(x.count(m) for x in iter(partial(file.read, 2**22), b"") for m in marks)
        if count > MAX_ENTRIES:
            raise AslantError(f"{path} is over the limit of {MAX_ENTRIES:,} {name}. Split it.")


def read_text(path: Path) -> str:
    """The UTF-8 text of a file, without a byte-order mark and with newlines as `\\n`."""
    check_text(path)
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise AslantError(f"{path} is not UTF-8 text ({error.reason}). Save it as UTF-8.") from None
    if "\0" in text:
        raise AslantError(f"{path} is not UTF-8 text (it holds zero bytes). Save it as UTF-8.")
    return text


def _draft_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.{secrets.token_hex(4)}.draft")


def clear_drafts(path: Path) -> None:
    """Remove what killed runs left of `path`. A run that is still writing it will fail."""
    pattern = f".{glob.escape(path.name)}.*.draft"
    for draft in [*path.parent.glob(pattern), *path.glob(".Task1_*.draft")]:
        shutil.rmtree(draft) if draft.is_dir() else draft.unlink()


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """An error of a draft, or of a full disk, names the output."""
    try:
        yield
    except OSError as error:
        if ".draft" in str(error.filename2 or error.filename) or (
            error.errno in _FULL and not error.filename
        ):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft path that takes the place of `path` once the block ends without an error."""
    if path.is_dir():
        raise AslantError(f"{path} is a folder. Give the name of a file to write.")
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = _draft_of(path)
    try:
        with _naming(path):
            yield draft
            with draft.open("rb+") as written:
                os.fsync(written.fileno())
            draft.replace(path)
    finally:
        with suppress(OSError):  # it is gone, or could never be made
            draft.unlink()


def _check_vacant(path: Path) -> None:
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise AslantError(f"{path} already exists. Give the name of a new or empty folder.")


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a draft folder that becomes `path` once the block ends without an error.

    A folder that holds anything is never replaced: someone may have corrected the labels in it.
    """
    _check_vacant(path)
    path = path.resolve()
    draft = _draft_of(path)
    try:
        with _naming(path):
            draft.mkdir(parents=True)
            yield draft
            if path.exists():
                path.rmdir()
            draft.rename(path)
    except OSError:
        _check_vacant(path)  # another run may have filled it, and cleared this draft
        raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def write_bytes(path: Path, data: bytes) -> None:
    """Write a whole file, or leave what was there."""
    with replacing(path) as draft:
        draft.write_bytes(data)
