"""Training, exporting and describing models."""

import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from aslant.errors import AslantError, unknown
from aslant.files import PathLike, write_bytes
from aslant.inference.loading import require_torch
from aslant.inference.openvino_runtime import OpenVinoRuntime
from aslant.labels.dataset import Dataset, combine
from aslant.labels.reading import Collection
from aslant.model_files import locate
from aslant.presets import DEFAULT_PRESET, PRESETS
from aslant.spec import ModelSpec
from aslant.training.recipe import Recipe, overlay, read_recipe, resolve, source_names

Data = PathLike | Dataset

_DOTA_CLASSES = 15


def _training_parts(
    sets: Sequence[Data], recipe: Recipe, source: dict[str, Any], validation: Dataset | None
) -> tuple[Dataset, Dataset]:
    paths = [Path(data) for data in sets if not isinstance(data, Dataset)]
    if strangers := recipe.sources.keys() - {n for path in paths for n in source_names(path)}:
        raise unknown("source", min(strangers), [path.name for path in paths])
    parts = []
    for data in sets:
        if isinstance(data, Dataset):
            whole = data.relabel(recipe.class_map)
            parts.append((whole, validation) if validation else whole.hold_out())
        else:
            collection = Collection(data, recipe.source(Path(data), **source))
            parts.append((collection.joined(recipe.train_on), validation or collection.get("val")))
    training = combine([part for part, _ in parts])
    held_out = validation or combine([part for _, part in parts])
    if strangers := {*(recipe.classes or ()), *recipe.favour} - {*training.classes}:
        raise unknown("class", min(strangers), training.classes)
    if recipe.classes:
        return training.with_classes(recipe.classes), held_out.with_classes(recipe.classes)
    return training, held_out


def train(
    data: Data | Sequence[Data],
    model: PathLike = DEFAULT_PRESET,
    output: PathLike = "runs/model",
    *,
    validation: Dataset | None = None,
    recipe: PathLike | None = None,
    source: dict[str, Any] | None = None,
    resume: bool = False,
    **settings: Any,
) -> Path:
    """Train a preset, or go on from a model's weights, and export it. Returns the run folder.

    `data` is one data set or a list of them. `settings` are those of docs/training.md, such as
    `time="30m"`; they override the TOML file `recipe`, which overrides the preset. `source` holds
    `read_dataset`'s keywords. Without `validation`, each set's own "val" split is used.
    """
    started = time.monotonic()
    require_torch("Training")
    changes = overlay(read_recipe(Path(recipe)) if recipe else {}, settings)
    sets: Any = data if isinstance(data, list | tuple) else [data]
    if not sets:
        raise AslantError("Give at least one data set to train on.")
    parts = _training_parts(sets, resolve(changes)[1], source or {}, validation)
    for part, role in zip(parts, ("training", "validation"), strict=True):
        if all(sample.objects.difficult.all() for sample in part):
            raise AslantError(f"The {role} images of {part.name} have no objects. Add labels.")
    from aslant.training.runs import run
    from aslant.training.team import run_together

    work = partial(run, parts, str(model), Path(output), changes, resume, started)
    run_together(work, changes.get("devices", 1))
    return Path(output)


def export(
    model: PathLike, output: PathLike, *, int8: bool = False, calibrate: Data | None = None
) -> Path:
    """Write a run folder's best weights, or a .safetensors file, as one ONNX file.

    `int8` quantises it, with the ranges that the training images of `calibrate` give. An
    `output` that ends in .safetensors gets the weights in half precision instead.
    """
    source, output = locate(model, exported=False), Path(output)
    if source.suffix == ".onnx":
        raise AslantError(f"{source} is already exported. Give a .safetensors file.")
    if output.suffix != ".onnx" and (int8 or output.suffix != ".safetensors"):
        raise AslantError(
            f"The output {output} must end in .onnx or, without --int8, .safetensors."
        )
    if output.exists() and output.samefile(source):
        raise AslantError(f"The output {output} is the model itself. Give another name.")
    if int8 != (calibrate is not None):
        raise AslantError("--int8 and --calibrate DATA go together. Give both or neither.")
    require_torch("Exporting")
    from aslant.networks.weights import load_network, save_network
    from aslant.training.export import export_onnx
    from aslant.training.quantisation import quantise
    from aslant.training.sampling import Crops
    from aslant.training.survey import as_seen

    network = load_network(source)
    if output.suffix == ".safetensors":
        save_network(network, output, half=True)
        return output
    spec, crops = network.spec, None
    if calibrate is not None:
        recipe = Recipe(
            crop=spec.tile if spec.fixed_tile else min(320, spec.tile),
            bands=spec.picked.bands if spec.picked else None,
            values=spec.values,
        )
        data = _training_parts([calibrate], recipe, {}, None)[0]
        crops = Crops(as_seen(data, spec, recipe), recipe, spec.scale)
    exported = export_onnx(network)
    write_bytes(output, quantise(exported, crops) if crops else exported)
    return output


def info(model: PathLike) -> dict[str, Any]:
    """A model's spec and parameter counts. A preset is counted with DOTA's 15 classes."""
    is_preset = str(model) in PRESETS
    if not is_preset and (path := locate(model, exported=True)).suffix == ".onnx":
        runtime = OpenVinoRuntime(path, cached=False)
        return {**msgspec.to_builtins(runtime.spec), **runtime.parameter_counts()}
    require_torch(f"Counting the parameters of {model}")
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
        overlap=recipe.overlap,
        nms_iou=recipe.nms_iou,
        terms="Apache-2.0. A preset is a design, and has no weights.",
    )
    return {**msgspec.to_builtins(spec), "classes": [], **Network(spec).parameter_counts()}
