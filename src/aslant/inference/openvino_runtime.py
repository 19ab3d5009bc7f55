"""Running an exported model in OpenVINO. Nothing here imports torch."""

import hashlib
import importlib
import io
import json
import os
import threading
from contextlib import nullcontext
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from aslant.errors import AslantError
from aslant.imagery.resampling import Pixels
from aslant.inference import compiled
from aslant.inference.blocks import Candidates
from aslant.inference.detector import THREADS, Detector
from aslant.model_files import misfit
from aslant.spec import COUNTS_KEY, METADATA_KEY, ModelSpec, parse_versioned
from aslant.telemetry import silenced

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
def _machine() -> tuple[str, ...]:
    """What a compiled model depends on here. Machines may share a home folder."""
    return (
        hashlib.sha256(Path(__file__).read_bytes()).hexdigest(),  # how it is compiled
        _core().get_versions("CPU")["CPU"].build_number,
        _core().get_property("CPU", "FULL_DEVICE_NAME"),
        _instruction_cap(),
    )


def _stalls_in_bf16(node: Any) -> bool:
    """oneDNN never finishes compiling a wide depthwise kernel on few channels, as mihe-t has."""
    if node.get_type_name() != "GroupConvolution":
        return False
    channels, *_, width = node.get_input_partial_shape(1)
    return bool(channels.get_min_length() <= 16 and width.get_min_length() > 13)


class OpenVinoRuntime:
    """Compiles the model once for each input size, since static shapes run much faster."""

    def __init__(self, model: Path | bytes, precision: str = "auto", cached: bool = True) -> None:
        self._path = model if isinstance(model, Path) else Path("The model")
        # From bytes, so that a stranger's model cannot name other files as its weights.
        self._content = model if isinstance(model, bytes) else model.read_bytes()
        self._digest = hashlib.sha256(self._content).hexdigest() if cached else None
        self.spec = self._read_spec()
        lowered = _has_bf16() and precision != "fp32" and not self._stalls()
        self._precision = "bf16" if lowered else "f32"
        self._compiled: dict[tuple[int, ...], Any] = {}
        self._idle: dict[tuple[int, ...], list[Any]] = {}
        self._locks: dict[tuple[int, ...], threading.Lock] = {}
        self._reading, self._warm = threading.Lock(), False

    def _recall(self, what: object) -> bytes | None:
        return compiled.recall((self._digest, _machine(), what)) if self._digest else None

    def _keep(self, what: object, content: bytes) -> None:
        compiled.keep((self._digest, _machine(), what), content)

    def _read_spec(self) -> ModelSpec:
        if known := self._recall("spec"):
            return parse_versioned(known.decode(), ModelSpec, self._path)
        spec = parse_versioned(self._metadata(METADATA_KEY), ModelSpec, self._path)
        ports = [*self._model.inputs, *self._model.outputs]
        widths = {name: str(x.partial_shape).split(",")[-1] for x in ports for name in x.names}
        wanted = {"pixels": len(spec.bands), "scores": len(spec.classes), "boxes": 5}
        if any(widths.get(name) not in (f"{n}]", "?]") for name, n in wanted.items()):
            raise misfit(self._path)
        if self._digest:
            self._keep("spec", spec.to_json().encode())
        return spec

    def _stalls(self) -> bool:
        if "mihe" not in (self.spec.architecture.backbone, self.spec.architecture.refiner):
            return False  # without reading the graph, which a cached model never needs
        return any(map(_stalls_in_bf16, self._model.get_ordered_ops()))

    @cached_property
    def _model(self) -> Any:
        try:
            return _core().read_model(self._content)
        except RuntimeError:
            raise AslantError(f"{self._path} is damaged or is not an ONNX file.") from None

    def _metadata(self, key: str) -> str | None:
        if not self._model.has_rt_info(["framework", key]):
            return None
        return str(self._model.get_rt_info(["framework", key]).astype(str))

    def parameter_counts(self) -> dict[str, int]:
        """Those of the network that was exported, before anything was folded."""
        return dict(json.loads(self._metadata(COUNTS_KEY) or "{}"))

    def _compile(self, streams: int, *shape: int) -> Any:
        settings = {
            "INFERENCE_PRECISION_HINT": self._precision,
            "NUM_STREAMS": str(streams),
            "ENABLE_CPU_PINNING": False,  # decoding runs on the same cores
        }
        key = settings, shape
        if content := self._recall(key):
            return _core().import_model(io.BytesIO(content), "CPU", settings)
        with self._reading:
            model = self._model.clone()
        # In bf16, OpenVINO keeps fp32 only between the last convolutions and an output. That
        # covers box decoding, and covers the RoI grid once the grid is an output too.
        for node in model.get_ordered_ops() if self.spec.architecture.head == "rcnn" else ():
            if node.get_type_name() == "GridSample":
                model.add_outputs(node.input_value(1))
        model.reshape([1, *shape])
        result = _core().compile_model(model, "CPU", settings)
        if self._digest:
            self._keep(key, result.export_model().getvalue())
        return result

    def _request(self, key: tuple[int, ...]) -> Any:
        """An idle request for (streams, height, width, bands)."""
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._compiled:
                self._compiled[key], self._idle[key] = self._compile(*key), []
            idle = self._idle[key]
            return idle.pop() if idle else self._compiled[key].create_infer_request()

    def __call__(self, pixels: Pixels, streams: int = 1) -> Candidates:
        """`streams` is how many callers share the cores."""
        key = (streams, *pixels.shape[1:])
        # OpenVINO's bindings set themselves up on first use, and deadlock if two threads race to.
        with nullcontext() if self._warm else _first_use:
            request = self._request(key)
            outputs = [request.infer(image[None], share_inputs=True) for image in pixels]
            self._warm = True
        self._idle[key].append(request)
        boxes, scores = (np.concatenate([x[name] for x in outputs]) for name in ("boxes", "scores"))
        return boxes, scores


def onnx_detector(model: Path | bytes, precision: str, cached: bool = True) -> Detector:
    runtime = OpenVinoRuntime(model, precision, cached)
    return Detector(runtime.spec, runtime, partial(runtime, streams=THREADS))
