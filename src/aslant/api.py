"""The verbs that join the layers. Whatever needs torch is imported only when it is called."""

from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec

from aslant.errors import AslantError, unknown
from aslant.evaluation.matching import align
from aslant.evaluation.precision import Scores, score
from aslant.files import PathLike
from aslant.inference.detector import Detector
from aslant.inference.openvino_runtime import OpenVinoRuntime
from aslant.labels.dataset import Dataset
from aslant.labels.detections import Detections
from aslant.labels.formats import read_dataset, read_predictions, split_names
from aslant.model_files import locate
from aslant.presets import PRESETS
from aslant.spec import ModelSpec
from aslant.training.recipe import overlay, read_recipe, resolve

_PRECISIONS = ("auto", "bf16", "fp32")
_DOTA_CLASSES = 15


def _require_torch(purpose: str) -> None:
    if not all(map(find_spec, ("torch", "torchvision", "timm", "onnxscript", "matplotlib"))):
        raise AslantError(
            f"{purpose} needs the train extra. In Aslant's folder, run: pip install '.[train]'"
        )


def load(model: PathLike, *, device: str = "cpu", precision: str = "auto") -> Detector:
    """Open a run folder, an .onnx file or a .safetensors file.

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
        runtime = OpenVinoRuntime(path, precision)
        return Detector(runtime.spec, runtime)
    _require_torch(f"Running {path}")
    from aslant.inference.torch_runtime import torch_detector
    from aslant.networks.devices import pick_device
    from aslant.networks.weights import load_network

    return torch_detector(load_network(path), pick_device(device), precision)


def train(
    data: PathLike | Dataset,
    model: PathLike,
    output: PathLike,
    *,
    validation: Dataset | None = None,
    recipe: PathLike | None = None,
    resume: bool = False,
    **settings: Any,
) -> Path:
    """Train a preset, or go on from a model's weights, and export it. Returns the run folder.

    `settings` are those of docs/training.md, such as `time="30m"` or `scale=0.5`. They override
    the TOML file `recipe`, which overrides the preset. Without `validation`, a path's own "val"
    split is used, or else a tenth of the images.
    """
    _require_torch("Training")
    changes = overlay(read_recipe(Path(recipe)) if recipe else {}, settings)
    resolve(changes)  # a typo should not wait for the data and torch to load
    if isinstance(data, Dataset):
        sets = data.hold_out() if validation is None else (data, validation)
    else:
        sets = read_dataset(data, "train"), validation or read_dataset(data, "val")
    from aslant.training.runs import run

    run(sets, str(model), Path(output), changes, resume)
    return Path(output)


def evaluate(
    data: PathLike | Dataset,
    model: PathLike | Detector | None = None,
    *,
    predictions: PathLike | Iterable[Detections] | None = None,
    split: str | None = None,
    scale: float | None = None,
) -> Scores:
    """Score a model, or ready predictions, by the DOTA protocol.

    `split` defaults to "val" where the data has splits, and otherwise to all of it.
    """
    if (model is None) == (predictions is None):
        raise AslantError("Give either a model (--model) or predictions (--predictions).")
    if not isinstance(data, Dataset):
        data = read_dataset(data, split or ("val" if len(split_names(data)) > 1 else None))
    if model is not None:
        return (model if isinstance(model, Detector) else load(model)).evaluate(data, scale)
    if isinstance(predictions, str) or not isinstance(predictions, Iterable):
        assert predictions is not None
        predictions = read_predictions(predictions)
    truth = [sample.objects for sample in data]
    return score(truth, align(truth, predictions))


def export(model: PathLike, output: PathLike) -> Path:
    """Write a run folder's best weights, or a .safetensors file, as one ONNX file."""
    source, output = locate(model, exported=False), Path(output)
    if source.suffix == ".onnx":
        raise AslantError(f"{source} is already exported. Give a .safetensors file.")
    if output.suffix != ".onnx":
        raise AslantError(f"The output {output} must end in .onnx.")
    _require_torch("Exporting")
    from aslant.networks.weights import load_network
    from aslant.training.export import export_onnx

    export_onnx(load_network(source), output)
    return output


def info(model: PathLike) -> dict[str, Any]:
    """A model's spec and parameter counts. A preset is counted with DOTA's 15 classes."""
    is_preset = str(model) in PRESETS
    if not is_preset and (path := locate(model, exported=True)).suffix == ".onnx":
        runtime = OpenVinoRuntime(path)
        return {**msgspec.to_builtins(runtime.spec), **runtime.parameter_counts()}
    _require_torch(f"Counting the parameters of {model}")
    from aslant.networks.network import Network
    from aslant.networks.weights import load_network

    if not is_preset:
        network = load_network(path)
        return {**msgspec.to_builtins(network.spec), **network.parameter_counts()}
    architecture, recipe = resolve(PRESETS[str(model)])
    spec = ModelSpec(
        name=str(model),
        architecture=architecture,
        classes=("",) * _DOTA_CLASSES,
        tile=recipe.tile,
        terms="Apache-2.0. A preset is a design, and has no weights.",
    )
    return {**msgspec.to_builtins(spec), "classes": [], **Network(spec).parameter_counts()}
