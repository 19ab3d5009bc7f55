from pathlib import Path

import aslant
from aslant.cli.options import Output


def export(
    model: str, /, *, output: Output, int8: bool = False, calibrate: Path | None = None
) -> None:
    """Write a model as one ONNX file, or its weights in half precision.

    Args:
        model: A run folder or a .safetensors file.
        output: The .onnx file to write, or a .safetensors file for the weights.
        int8: Quantise it to 8-bit integers.
        calibrate: The data set whose training images set the ranges for int8.
    """
    print(aslant.export(model, output, int8=int8, calibrate=calibrate))
