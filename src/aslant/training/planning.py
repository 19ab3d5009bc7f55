"""From a model's name, settings and data to what a run starts with."""

import hashlib
import logging
from pathlib import Path

import msgspec
import torch

from aslant.errors import AslantError, unknown
from aslant.inference.loading import load
from aslant.labels.dataset import Dataset
from aslant.model_files import locate, read_spec
from aslant.networks.backbones.library import takes_one_size
from aslant.networks.network import Network
from aslant.networks.transfer import take_weights
from aslant.networks.weights import load_network
from aslant.presets import BUNDLED, FINE_TUNING, PRESETS, Settings, preset
from aslant.spec import NO_TERMS, Architecture, Coarse, ModelSpec, Picked
from aslant.training.recipe import Recipe, flatten, overlay, resolve
from aslant.training.run_folder import RunState
from aslant.training.survey import (
    choose_model_bands,
    choose_scale,
    learnt_resolutions,
    outgrows,
)

# These do not change what is learnt, so a run may resume with others.
FREE_ON_RESUME = {
    "device",
    "devices",
    "precision",
    "workers",
    "compile",
    "cache_gb",
    "checkpoint_seconds",
}

_log = logging.getLogger(__name__)


def labels_digest(*sets: Dataset) -> str:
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
    settings: Settings = PRESETS.get(parent.name, {}) | msgspec.to_builtins(parent.architecture)
    settings |= FINE_TUNING.get(parent.architecture.backbone, {}) | {"tile": parent.tile}
    return settings if parent.terms == NO_TERMS else settings | {"terms": parent.terms}


def new_state(model: str, changes: Settings, data: Dataset, digest: str) -> RunState:
    parent = read_spec(path) if (path := _parent_file(model)) else None
    model, base = (parent.name, _inherited(parent)) if parent else (model, preset(model))
    architecture, recipe = resolve(overlay(base, changes))
    settings = flatten(architecture, recipe)
    if (
        recipe.teacher
        and not recipe.terms
        and (terms := load(recipe.teacher).spec.terms) != NO_TERMS
    ):
        settings["terms"] = terms
    settings["scale"] = scale = recipe.scale or choose_scale(data, recipe.crop)
    if parent and parent.coarse and outgrows(data, scale, recipe.crop):
        settings.setdefault("coarse", parent.coarse.factor)
    if architecture.from_timm and takes_one_size(architecture.backbone):
        settings["tile"] = recipe.crop
    return RunState(model=model, settings=settings, data=digest)


def check_same(stored: RunState, asked: RunState, keys: set[str], folder: Path) -> None:
    if stored.data != asked.data:
        raise AslantError(f"{folder} was started on other images or labels. Give those to resume.")
    old, new = resolve(stored.settings), resolve(asked.settings)
    before, now = {"model": stored.model, **flatten(*old)}, {"model": asked.model, **flatten(*new)}
    if old[1].seconds == new[1].seconds:
        keys = keys - {"time"}  # 1h is 60m
    for key in sorted((keys | {"model"}) - FREE_ON_RESUME):
        if before.get(key) != now.get(key):
            raise AslantError(
                f"{folder} was started with {key} = {before.get(key)!r}, not {now.get(key)!r}. "
                "Resume with the same settings, or start in another folder."
            )


def model_spec(name: str, architecture: Architecture, recipe: Recipe, data: Dataset) -> ModelSpec:
    assert recipe.scale is not None
    return ModelSpec(
        name=name,
        architecture=architecture,
        classes=data.classes,
        bands=choose_model_bands(data, recipe.bands),
        picked=Picked(recipe.bands, data[0].raster.header.roles) if recipe.bands else None,
        values=recipe.values,
        clip_sigmas=recipe.clip_sigmas,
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


def first_weights(spec: ModelSpec, model: str, recipe: Recipe) -> Network:
    torch.manual_seed(recipe.seed)
    if (path := _parent_file(model)) is None:
        source = recipe.pretrained
        if isinstance(source, str) and not spec.architecture.from_timm:
            raise AslantError("Only a timm backbone takes a pretrained file. Give it as --model.")
        return Network(spec, Path(source) if isinstance(source, str) else source)
    network = Network(spec)
    _log.info("Took %d of %d tensors from %s.", *take_weights(network, load_network(path)), model)
    return network
