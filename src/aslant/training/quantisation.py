"""An exported model in 8-bit integers."""

import contextlib
import io
import itertools
import logging
from typing import Any

import onnx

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


def quantise(exported: bytes, crops: Crops) -> bytes:
    """An exported model in int8, with the ranges that some training crops give."""
    model = onnx.load_from_string(exported)
    batches = (crops[step].pixels.numpy() for step in itertools.count())
    samples = list(itertools.islice(itertools.chain.from_iterable(batches), _SAMPLES))
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # NNCF looks for CUDA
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
                ignored_scope=nncf.Scope(names=_decoding(model.graph), validate=False),
                advanced_parameters=parameters,
            )
    onnx.helper.set_model_props(result, {p.key: p.value for p in model.metadata_props})
    content: bytes = result.SerializeToString()
    return content
