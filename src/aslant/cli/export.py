import aslant
from aslant.cli.options import Output


def export(model: str, /, *, output: Output) -> None:
    """Write a model as one ONNX file.

    Args:
        model: A run folder or a .safetensors file.
        output: The .onnx file to write.
    """
    print(aslant.export(model, output))
