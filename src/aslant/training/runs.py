"""Starting or resuming a run, from settings and data to an exported model."""

import hashlib
import logging
from pathlib import Path

import msgspec
import torch

from aslant.errors import AslantError, unknown
from aslant.files import write_bytes
from aslant.inference.detector import Detector
from aslant.inference.openvino_runtime import onnx_detector
from aslant.inference.torch_runtime import torch_detector
from aslant.labels.dataset import Dataset
from aslant.model_files import BEST, EXPORTED, locate, read_spec
from aslant.networks.backbones.library import takes_one_size
from aslant.networks.devices import pick_device
from aslant.networks.network import Network
from aslant.networks.transfer import take_weights
from aslant.networks.weights import load_network
from aslant.presets import BUNDLED, FINE_TUNING, PRESETS, Settings, preset
from aslant.spec import NO_TERMS, Architecture, Coarse, ModelSpec, Picked
from aslant.training.export import export_onnx
from aslant.training.learner import Learner
from aslant.training.loop import Loop
from aslant.training.quantisation import quantise
from aslant.training.recipe import Recipe, flatten, overlay, resolve
from aslant.training.run_folder import RunFolder, RunState
from aslant.training.sampling import Crops
from aslant.training.survey import (
    as_seen,
    choose_model_bands,
    choose_scale,
    learnt_resolutions,
    outgrows,
)
from aslant.training.teaching import teach

# These do not change what is learnt, so a run may resume with others.
_FREE_ON_RESUME = {"device", "precision", "cache_gb", "checkpoint_seconds"}

_INT8_LOSS = 1.0  # of AP50

_log = logging.getLogger(__name__)


def _digest(*sets: Dataset) -> str:
    digest = hashlib.sha256()
    for objects in (sample.objects for data in sets for sample in data):
        digest.update(repr((objects.image, objects.names)).encode() + objects.corners.tobytes())
    return digest.hexdigest()


def _parent_file(model: str) -> Path | None:
    """The weights that `model` names, if it is not a preset."""
    if model in PRESETS:
        return None
    if not (model in BUNDLED or Path(model).exists() or Path(model).suffix):
        raise unknown("model", model, [*PRESETS, *BUNDLED])
    path = locate(model, exported=False)
    if path.suffix != ".safetensors":
        raise AslantError(f"{path} cannot be trained further. Give the .safetensors file.")
    return path


def _inherited(parent: ModelSpec) -> Settings:
    """The settings that a model's weights are trained further with."""
    settings = PRESETS.get(parent.name, {}) | msgspec.to_builtins(parent.architecture)
    settings |= FINE_TUNING.get(parent.architecture.backbone, {}) | {"tile": parent.tile}
    return settings if parent.terms == NO_TERMS else settings | {"terms": parent.terms}


def _new_state(model: str, changes: Settings, data: Dataset, digest: str) -> RunState:
    parent = read_spec(path) if (path := _parent_file(model)) else None
    model, base = (parent.name, _inherited(parent)) if parent else (model, preset(model))
    architecture, recipe = resolve(overlay(base, changes))
    settings = flatten(architecture, recipe)
    settings["scale"] = scale = recipe.scale or choose_scale(data, recipe.crop)
    if parent and parent.coarse and outgrows(data, scale, recipe.crop):
        settings.setdefault("coarse", parent.coarse.factor)
    if architecture.from_timm and takes_one_size(architecture.backbone):
        settings["tile"] = recipe.crop
    return RunState(model=model, settings=settings, data=digest)


def _check_same(stored: RunState, asked: RunState, keys: set[str], folder: Path) -> None:
    if stored.data != asked.data:
        raise AslantError(f"{folder} was started on other images or labels. Give those to resume.")
    old, new = resolve(stored.settings), resolve(asked.settings)
    before, now = {"model": stored.model, **flatten(*old)}, {"model": asked.model, **flatten(*new)}
    if old[1].seconds == new[1].seconds:
        keys = keys - {"time"}  # 1h is 60m
    for key in sorted((keys | {"model"}) - _FREE_ON_RESUME):
        if before.get(key) != now.get(key):
            raise AslantError(
                f"{folder} was started with {key} = {before.get(key)!r}, not {now.get(key)!r}. "
                "Resume with the same settings, or start in another folder."
            )


def _spec(name: str, architecture: Architecture, recipe: Recipe, data: Dataset) -> ModelSpec:
    assert recipe.scale is not None
    return ModelSpec(
        name=name,
        architecture=architecture,
        classes=data.classes,
        bands=choose_model_bands(data, recipe.bands),
        picked=Picked(recipe.bands, data[0].raster.header.roles) if recipe.bands else None,
        values=recipe.values,
        scale=recipe.scale,
        coarse=Coarse(recipe.coarse, 3 * recipe.crop // 4) if recipe.coarse else None,
        gsd=learnt_resolutions(data, recipe.scale),
        tile=recipe.tile,
        overlap=recipe.overlap,
        fixed_tile=architecture.from_timm and takes_one_size(architecture.backbone),
        min_score=0.5 if recipe.min_score is None else recipe.min_score,
        nms_iou=recipe.nms_iou,
        data=tuple(data.name.split(" + ")),
        terms=recipe.terms or NO_TERMS,
    )


def _first_weights(spec: ModelSpec, model: str, recipe: Recipe) -> Network:
    torch.manual_seed(recipe.seed)
    if (path := _parent_file(model)) is None:
        source = recipe.pretrained
        if isinstance(source, str) and not spec.architecture.from_timm:
            raise AslantError("Only a timm backbone takes a pretrained file. Give it as --model.")
        return Network(spec, Path(source) if isinstance(source, str) else source)
    network = Network(spec)
    _log.info("Took %d of %d tensors from %s.", *take_weights(network, load_network(path)), model)
    return network


def _teacher(model: str, device: torch.device, precision: str) -> Detector:
    path = locate(model, exported=device.type == "cpu")
    if path.suffix == ".onnx":
        return onnx_detector(path, precision)
    return torch_detector(load_network(path), device, precision)


def _export(network: Network, crops: Crops, validation: Dataset, path: Path) -> None:
    """Write the int8 model if the recipe asks for one and it is as good, and else the float one."""
    model = export_onnx(network)
    if crops.recipe.int8:
        small = quantise(model, crops)
        before, after = (
            onnx_detector(x, "auto", cached=False).evaluate(validation).map50
            for x in (model, small)
        )
        kept = before - after < _INT8_LOSS
        model = small if kept else model
        verdict = "int8" if kept else "floats"
        _log.info("AP50 is %.1f in floats and %.1f in int8; keeping %s.", before, after, verdict)
    write_bytes(path, model)


def run(
    sets: tuple[Dataset, Dataset],
    model: str,
    output: Path,
    changes: Settings,
    resume: bool,
    started: float,
) -> None:
    """Train on the first set and validate on the second, with `changes` to the model's settings.

    `started` is the `time.monotonic()` from which a time budget counts.
    """
    data, validation = sets
    for part, role in ((data, "training"), (validation, "validation")):
        if all(sample.objects.difficult.all() for sample in part):
            raise AslantError(f"The {role} images of {part.name} have no objects. Add labels.")
    folder = RunFolder(output)
    state = _new_state(model, changes, data, _digest(*sets))
    if resume and folder.finished:
        done = RunState(
            model=read_spec(output / BEST).name, settings=folder.read_settings(), data=state.data
        )
        _check_same(done, state, set(changes), output)
        _log.info("%s is already finished.", output)
        return
    folder.check_unused(resume)
    with folder.locked():
        folder.check_unused(resume)  # another run may have ended in between
        if stored := folder.read_state():
            _check_same(stored, state, set(overlay({}, changes)), output)
            stored.settings |= {k: state.settings[k] for k in _FREE_ON_RESUME & changes.keys()}
            state = stored
        architecture, recipe = resolve(state.settings)
        device = pick_device(recipe.device)
        spec = _spec(state.model, architecture, recipe, data)
        network = Network(spec) if stored else _first_weights(spec, model, recipe)
        learner = Learner(network, recipe, device)
        if stored:
            learner.restore(folder.read_tensors())
        data, validation = (as_seen(part, spec, recipe) for part in sets)
        if recipe.teacher and state.progress < 1:
            data = teach(data, _teacher(recipe.teacher, device, recipe.precision))
        crops = Crops(data, recipe, spec.scale)
        crops.fill_cache()
        _log.info(
            "Training %s on %d images at scale %g, validating on %d; on %s from step %d.",
            *(state.model, len(data), spec.scale, len(validation), device, state.step),
        )
        Loop(learner, crops, folder, state, started).run(validation)
        _log.info("Exporting.")
        _export(load_network(output / BEST), crops, validation, output / EXPORTED)
        folder.finish()
