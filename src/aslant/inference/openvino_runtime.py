"""Running an exported model in OpenVINO. Nothing here imports torch."""

import importlib
import json
import threading
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from aslant.errors import AslantError
from aslant.imagery.raster import Pixels
from aslant.inference.detector import Candidates
from aslant.spec import COUNTS_KEY, METADATA_KEY, ModelSpec, parse_versioned
from aslant.telemetry import silenced

_PRECISIONS = {"auto": None, "bf16": "bf16", "fp32": "f32"}


@cache
def _core() -> Any:
    with silenced():
        return importlib.import_module("openvino").Core()


class OpenVinoRuntime:
    """Compiles the model once for each input size, since static shapes run much faster."""

    def __init__(self, path: Path, precision: str = "auto") -> None:
        try:
            # From bytes, so that a stranger's model cannot name other files as its weights.
            self._model = _core().read_model(path.read_bytes())
        except RuntimeError:
            raise AslantError(f"{path} is damaged or is not an ONNX file.") from None
        self.spec = parse_versioned(self._metadata(METADATA_KEY), ModelSpec, path)
        # In bf16, OpenVINO keeps fp32 only between the last convolutions and an output. That
        # covers box decoding, and covers the RoI grid once the grid is an output too.
        for node in self._model.get_ordered_ops():
            if node.get_type_name() == "GridSample":
                self._model.add_outputs(node.input_value(1))
        native = (
            "bf16" if "BF16" in _core().get_property("CPU", "OPTIMIZATION_CAPABILITIES") else "f32"
        )
        self._settings = {"INFERENCE_PRECISION_HINT": _PRECISIONS[precision] or native}
        self._compiled: dict[tuple[int, ...], Any] = {}
        self._lock = threading.Lock()

    def _metadata(self, key: str) -> str | None:
        if not self._model.has_rt_info(["framework", key]):
            return None
        return str(self._model.get_rt_info(["framework", key]).astype(str))

    def parameter_counts(self) -> dict[str, int]:
        """Those of the network that was exported, before anything was folded."""
        return dict(json.loads(self._metadata(COUNTS_KEY) or "{}"))

    def __call__(self, pixels: Pixels) -> Candidates:
        shape = (1, *pixels.shape[1:])
        with self._lock:  # a compiled model has one request, which takes one caller at a time
            if shape not in self._compiled:
                model = self._model.clone()
                model.reshape(shape)
                self._compiled[shape] = _core().compile_model(model, "CPU", self._settings)
            outputs = [self._compiled[shape](image[None]) for image in pixels]
        boxes, scores = (np.concatenate([x[name] for x in outputs]) for name in ("boxes", "scores"))
        return boxes, scores
