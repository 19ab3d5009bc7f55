"""Keeping the libraries that report their own use from doing so."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_PACKAGE = "openvino_telemetry"
_SWITCH = "ORT_DISABLE_TELEMETRY"


@contextmanager
def silenced() -> Iterator[None]:
    """Import OpenVINO, NNCF and ONNX Runtime inside this, and they send nothing.

    The first two fall back on a stub when their telemetry package seems to be missing, and the
    third reads a variable as it loads. Unlike opting out, this leaves the user's settings alone.
    """
    hidden = {
        name: sys.modules.pop(name) for name in list(sys.modules) if name.startswith(_PACKAGE)
    }
    earlier = os.environ.get(_SWITCH)
    sys.modules[_PACKAGE] = None  # type: ignore[assignment]
    os.environ[_SWITCH] = "1"
    try:
        yield
    finally:
        del sys.modules[_PACKAGE], os.environ[_SWITCH]
        sys.modules.update(hidden)
        os.environ.update({} if earlier is None else {_SWITCH: earlier})
