"""An exported model in 8-bit integers."""

import contextlib
import io
import itertools
import logging
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from aslant.networks.backbones.swift import PIXEL_SCALE
from aslant.spec import ModelSpec
from aslant.telemetry import silenced
from aslant.training.sampling import Crops

_LAYERS = ("Conv", "Gemm", "MatMul")
_SAMPLES = 96


def _decoding(graph: onnx.GraphProto) -> list[str]:
    """The nodes between the last layers and the outputs or the RoI grid. They stay in fp32."""
    makers = {name: node for node in graph.node for name in node.output}
    pending = [output.name for output in graph.output]
    pending += [node.input[1] for node in graph.node if node.op_type == "GridSample"]
    found = set()
    while pending:
        node = makers.get(pending.pop())
        if node is not None and node.name not in found and node.op_type not in (*_LAYERS, "Shape"):
            found.add(node.name)
            pending += node.input
    return sorted(found)


def _keep_pixels_as_bytes(graph: onnx.GraphProto) -> None:
    """Swift casts and scales its pixels, which is to dequantise them: they need no rounding."""
    readers = {node.input[0]: node for node in graph.node if node.input and node.op_type != "Shape"}
    chain = [readers["pixels"]]
    while chain[-1].op_type != "DequantizeLinear":
        chain.append(readers[chain[-1].output[0]])
    *_, cast, scale, rounding, dequantise = chain
    exact = {"pixel_scale": np.float32(PIXEL_SCALE), "pixel_zero": np.uint8(0)}
    graph.initializer.extend(numpy_helper.from_array(np.array(v), k) for k, v in exact.items())
    dequantise.input[:] = [cast.input[0], *exact]
    for node in (cast, scale, rounding):
        graph.node.remove(node)
    used = {name for node in graph.node for name in node.input}
    for constant in [x for x in graph.initializer if x.name not in used]:
        graph.initializer.remove(constant)


def quantise(exported: bytes, spec: ModelSpec, crops: Crops) -> bytes:
    """An exported model in int8, with the ranges that some training crops give."""
    model = onnx.load_from_string(exported)
    batches = (crops[step].pixels.numpy() for step in itertools.count())
    samples = list(itertools.islice(itertools.chain.from_iterable(batches), _SAMPLES))
    with silenced():
        import nncf

        nncf.set_log_level(logging.ERROR)
        parameters = nncf.AdvancedQuantizationParameters(
            # Without VNNI, a processor sums pairs of products in 16 bits. 7-bit weights fit.
            overflow_fix=nncf.OverflowFix.ENABLE
        )
        with contextlib.redirect_stdout(io.StringIO()):  # its progress bars
            result: Any = nncf.quantize(
                model,
                nncf.Dataset([{"pixels": pixels[None]} for pixels in samples]),
                subset_size=len(samples),
                ignored_scope=nncf.IgnoredScope(names=_decoding(model.graph), validate=False),
                advanced_parameters=parameters,
            )
    if spec.architecture.backbone == "swift":
        _keep_pixels_as_bytes(result.graph)
    onnx.helper.set_model_props(result, {p.key: p.value for p in model.metadata_props})
    content: bytes = result.SerializeToString()
    return content
