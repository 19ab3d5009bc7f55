"""Running an exported model in OpenVINO. Nothing here imports torch."""

import importlib
import json
import os
import re
import threading
from contextlib import nullcontext, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from platformdirs import user_cache_path

from aslant.errors import AslantError
from aslant.imagery.resampling import Pixels
from aslant.inference.blocks import Candidates
from aslant.inference.detector import THREADS, Detector
from aslant.spec import COUNTS_KEY, METADATA_KEY, ModelSpec, parse_versioned
from aslant.telemetry import silenced

_CACHE_BYTES = 2**30

_first_use = threading.Lock()


@cache
def _core() -> Any:
    with silenced():
        return importlib.import_module("openvino").Core()


def _instruction_cap() -> str:
    return os.environ.get("ONEDNN_MAX_CPU_ISA", os.environ.get("DNNL_MAX_CPU_ISA", "ALL")).upper()


def _has_bf16() -> bool:
    """OpenVINO goes by the processor, even where its kernels have been told not to."""
    allowed = any(name in _instruction_cap() for name in ("ALL", "BF16", "FP16", "AMX", "AVX10"))
    return allowed and "BF16" in _core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


@cache
def _cache_settings() -> dict[str, str]:
    """A folder for compiled models, the oldest of which go when it is full; or none."""
    try:
        # One a processor, since machines may share a home folder.
        processor = f"{_core().get_property('CPU', 'FULL_DEVICE_NAME')} {_instruction_cap()}"
        folder = user_cache_path("aslant") / re.sub(r"\W+", "-", processor)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "writable").touch()
    except OSError:
        return {}
    total = 0
    with suppress(OSError):  # another process may be clearing it too
        for blob in sorted(folder.glob("*.blob"), key=lambda path: -path.stat().st_mtime):
            total += blob.stat().st_size
            if total > _CACHE_BYTES:
                blob.unlink()
    return {"CACHE_DIR": str(folder)}


class OpenVinoRuntime:
    """Compiles the model once for each input size, since static shapes run much faster."""

    def __init__(self, model: Path | bytes, precision: str = "auto", cached: bool = True) -> None:
        path = model if isinstance(model, Path) else Path("The model")
        try:
            # From bytes, so that a stranger's model cannot name other files as its weights.
            self._model = _core().read_model(
                model if isinstance(model, bytes) else path.read_bytes()
            )
        except RuntimeError:
            raise AslantError(f"{path} is damaged or is not an ONNX file.") from None
        self.spec = parse_versioned(self._metadata(METADATA_KEY), ModelSpec, path)
        # In bf16, OpenVINO keeps fp32 only between the last convolutions and an output. That
        # covers box decoding, and covers the RoI grid once the grid is an output too.
        if self.spec.architecture.head == "rcnn":
            for node in self._model.get_ordered_ops():
                if node.get_type_name() == "GridSample":
                    self._model.add_outputs(node.input_value(1))
        self._precision = "bf16" if _has_bf16() and precision != "fp32" else "f32"
        self._cache = _cache_settings() if cached else {}
        self._compiled: dict[tuple[int, ...], Any] = {}
        self._idle: dict[tuple[int, ...], list[Any]] = {}
        self._lock, self._warm = threading.Lock(), False

    def _metadata(self, key: str) -> str | None:
        if not self._model.has_rt_info(["framework", key]):
            return None
        return str(self._model.get_rt_info(["framework", key]).astype(str))

    def parameter_counts(self) -> dict[str, int]:
        """Those of the network that was exported, before anything was folded."""
        return dict(json.loads(self._metadata(COUNTS_KEY) or "{}"))

    def _request(self, key: tuple[int, ...]) -> Any:
        """An idle request for (streams, height, width, bands)."""
        with self._lock:
            if key not in self._compiled:
                model = self._model.clone()
                model.reshape([1, *key[1:]])
                settings = {
                    "INFERENCE_PRECISION_HINT": self._precision,
                    "NUM_STREAMS": str(key[0]),
                    "ENABLE_CPU_PINNING": False,  # decoding runs on the same cores
                    **self._cache,
                }
                self._compiled[key] = _core().compile_model(model, "CPU", settings)
                self._idle[key] = []
            idle = self._idle[key]
            return idle.pop() if idle else self._compiled[key].create_infer_request()

    def __call__(self, pixels: Pixels, streams: int = 1) -> Candidates:
        """`streams` is how many callers share the cores."""
        key = (streams, *pixels.shape[1:])
        request = self._request(key)
        # OpenVINO's bindings set themselves up on first use, and deadlock if two threads race to.
        with nullcontext() if self._warm else _first_use:
            outputs = [request.infer(image[None], share_inputs=True) for image in pixels]
            self._warm = True
        self._idle[key].append(request)
        boxes, scores = (np.concatenate([x[name] for x in outputs]) for name in ("boxes", "scores"))
        return boxes, scores


def onnx_detector(model: Path | bytes, precision: str, cached: bool = True) -> Detector:
    runtime = OpenVinoRuntime(model, precision, cached)
    return Detector(runtime.spec, runtime, partial(runtime, streams=THREADS))
