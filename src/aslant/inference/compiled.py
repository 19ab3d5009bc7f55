"""Compiled models kept on disk, since loading one is several times quicker than compiling it."""

import hashlib
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from aslant.files import write_bytes

_CACHE_BYTES = 2**30
_DIGEST_BYTES = 32


def _path(key: object) -> Path:
    return user_cache_path("aslant") / f"{hashlib.sha256(repr(key).encode()).hexdigest()}.blob"


def recall(key: object) -> bytes | None:
    """What was kept under a key, unless it is gone or damaged."""
    with suppress(OSError):
        stored = _path(key).read_bytes()
        content = stored[_DIGEST_BYTES:]
        return content if hashlib.sha256(content).digest() == stored[:_DIGEST_BYTES] else None
    return None


def keep(key: object, content: bytes) -> None:
    """Store it if the folder can be written to. The oldest go when it is full."""
    path, total = _path(key), 0
    with suppress(OSError):  # another process may be clearing it too
        write_bytes(path, hashlib.sha256(content).digest() + content)
        for blob in sorted(path.parent.rglob("*.blob"), key=lambda x: -x.stat().st_mtime):
            total += blob.stat().st_size
            if total > _CACHE_BYTES:
                blob.unlink()
