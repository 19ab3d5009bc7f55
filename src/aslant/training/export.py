"""A network as one ONNX file of standard operators, its spec inside."""

import copy
import json
import warnings

import torch

from aslant.networks.backbones.swift import fold_sides
from aslant.networks.network import Network
from aslant.spec import COUNTS_KEY, METADATA_KEY, SIZE_STEP

_OPSET = 18


def export_onnx(network: Network) -> bytes:
    """A graph from `pixels` (1, H, W, bands) to `boxes` (1, K, 5) and `scores` (1, K, C)."""
    counts = network.parameter_counts()
    network = copy.deepcopy(network).cpu().eval().requires_grad_(False)
    fold_sides(network)
    spec = network.spec
    size, shapes = (spec.tile, spec.tile), None
    if not spec.fixed_tile:
        size = (256, 384)
        height, width = (SIZE_STEP * torch.export.Dim(name, min=2) for name in ("rows", "columns"))
        shapes = ({1: height, 2: width},)
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # the exporter's remarks on its own internals
        program = torch.onnx.export(
            network,
            (torch.zeros(1, *size, len(spec.bands), dtype=torch.uint8),),
            input_names=["pixels"],
            output_names=["boxes", "scores"],
            dynamic_shapes=shapes,
            opset_version=_OPSET,
            verbose=False,
        )
    assert program is not None
    model = program.model
    for node in model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of this machine
    model.graph.metadata_props.clear()
    model.metadata_props.update({METADATA_KEY: spec.to_json(), COUNTS_KEY: json.dumps(counts)})
    content: bytes = program.model_proto.SerializeToString()
    return content
