"""From a model's name to a detector, in the runtime that suits its file and device."""

from importlib.util import find_spec

from aslant.errors import AslantError, unknown
from aslant.files import PathLike
from aslant.inference.detector import Detector
from aslant.inference.openvino_runtime import onnx_detector
from aslant.model_files import locate

_PRECISIONS = ("auto", "bf16", "fp32")
_TRAIN_EXTRA = ["filelock", "joblib", "matplotlib", "nncf", "onnxruntime", "onnxscript", "timm"]
_TRAIN_EXTRA += ["tomli_w", "torch", "torchvision"]


def require_torch(purpose: str) -> None:
    if not all(map(find_spec, _TRAIN_EXTRA)):
        raise AslantError(
            f"{purpose} needs the train extra. In Aslant's folder, with Python 3.14, run: "
            "pip install '.[train]'"
        )


def load(
    model: PathLike | None = None, *, device: str = "cpu", precision: str = "auto"
) -> Detector:
    """Open a bundled model, a run folder, an .onnx or a .safetensors file; by default "aerial".

    ONNX runs in OpenVINO on the CPU, and safetensors in torch on `device`; of a run folder's
    files, the one that suits the device is used. `precision` is "fp32", "bf16", or "auto" for
    bf16 where the hardware has it.
    """
    if precision not in _PRECISIONS:
        raise unknown("precision", precision, _PRECISIONS)
    path = locate(model, exported=device == "cpu")
    if path.suffix == ".onnx":
        if device != "cpu":
            raise AslantError(f"{path} runs on the CPU. For {device}, give a .safetensors file.")
        return onnx_detector(path, precision)
    require_torch(f"Running {path}")
    from aslant.inference.torch_runtime import torch_detector
    from aslant.networks.devices import pick_device
    from aslant.networks.weights import load_network

    return torch_detector(load_network(path), pick_device(device), precision)
