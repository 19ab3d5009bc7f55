"""Starting or resuming a run, from settings and data to an exported model."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from aslant.errors import AslantError
from aslant.files import write_bytes
from aslant.inference.loading import load
from aslant.inference.openvino_runtime import onnx_detector
from aslant.labels.dataset import Dataset
from aslant.model_files import BEST, EXPORTED, read_spec
from aslant.networks.network import Network
from aslant.networks.weights import load_network
from aslant.presets import Settings
from aslant.training.decoded import decoded
from aslant.training.export import export_onnx
from aslant.training.learner import Learner
from aslant.training.loop import Loop, follow
from aslant.training.planning import (
    FREE_ON_RESUME,
    check_same,
    first_weights,
    labels_digest,
    model_spec,
    new_state,
)
from aslant.training.quantisation import quantise
from aslant.training.recipe import overlay, resolve
from aslant.training.run_folder import RunFolder, RunState
from aslant.training.sampling import Crops
from aslant.training.survey import as_seen
from aslant.training.teaching import teach
from aslant.training.team import Team

_INT8_LOSS = 1.0  # of AP50

_log = logging.getLogger(__name__)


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


@contextmanager
def _crops(data: Dataset, learner: Learner, team: Team, folder: RunFolder) -> Iterator[Crops]:
    spec, recipe = learner.network.spec, learner.recipe
    data = as_seen(data, spec, recipe)
    if recipe.teacher and (any(x.unlabelled or x.min_size for x in data) or not recipe.distil):
        device = "cpu" if recipe.teacher.endswith(".onnx") else str(learner.device)
        precision = "auto" if recipe.precision == "fp16" else recipe.precision
        data = teach(data, load(recipe.teacher, device=device, precision=precision))
    crops = Crops(data, recipe, spec.scale, (team.rank, team.size))
    with decoded(crops.patches, recipe.cache_gb * 1e9 / team.local_size, folder.decoded, team.rank):
        team.wait_for_all()
        yield crops


def _lead(
    sets: tuple[Dataset, Dataset],
    model: str,
    folder: RunFolder,
    state: RunState,
    started: float,
    team: Team,
) -> None:
    data, validation = sets
    architecture, recipe = resolve(state.settings)
    if recipe.batch % team.size:
        raise AslantError(
            f"A batch of {recipe.batch} cannot be shared evenly by {team.size} devices. "
            f"Give --set batch={team.size * -(-recipe.batch // team.size)}."
        )
    device, spec = team.device(recipe.device), model_spec(state.model, architecture, recipe, data)
    network = Network(spec) if folder.unfinished else first_weights(spec, model, recipe)
    tensors = folder.read_tensors() if folder.unfinished else None
    team.announce((state, spec, network.state_dict(), tensors))
    learner = Learner(network, recipe, device, team.size)
    if tensors:
        learner.restore(tensors)
    validation = as_seen(validation, spec, recipe)
    with _crops(data, learner, team, folder) as crops:
        where = device if team.size == 1 else f"{team.size} {device.type} processes"
        _log.info(
            "Training %s on %d images at scale %g, validating on %d; on %s from step %d.",
            *(state.model, len(data), spec.scale, len(validation), where, state.step),
        )
        Loop(learner, crops, folder, state, started).run(validation, team)
        _log.info("Exporting.")
        _export(load_network(folder.path / BEST), crops, validation, folder.path / EXPORTED)
        folder.finish(state)
        team.announce(None)


def _follow(sets: tuple[Dataset, Dataset], folder: RunFolder, team: Team) -> None:
    if (plan := team.announce()) is None:
        return
    state, spec, weights, tensors = plan
    if state.data != labels_digest(*sets):
        raise AslantError(f"Process {team.rank} has other images or labels than the first has.")
    recipe, network = resolve(state.settings)[1], Network(spec)
    network.load_state_dict(weights)
    learner = Learner(network, recipe, team.device(recipe.device), team.size)
    if tensors:
        learner.restore(tensors)
    with _crops(sets[0], learner, team, folder) as crops:
        follow(learner, crops, state.step, team)


def run(
    sets: tuple[Dataset, Dataset],
    model: str,
    output: Path,
    changes: Settings,
    resume: bool,
    started: float,
    team: Team,
) -> None:
    """Train on the first set and validate on the second, with `changes` to the model's settings.

    Each process of the team calls it. `started` is the `time.monotonic()` from which a time budget
    counts.
    """
    folder = RunFolder(output)
    if team.rank:
        _follow(sets, folder, team)
        return
    state = new_state(model, changes, sets[0], labels_digest(*sets))
    if resume and folder.finished:
        name, digest = read_spec(output / BEST).name, folder.read_digest() or state.data
        done = RunState(model=name, settings=folder.read_settings(), data=digest)
        check_same(done, state, set(changes), output)
        _log.info("%s is already finished.", output)
        team.announce(None)
        return
    folder.check_unused(resume)
    with folder.locked():
        folder.check_unused(resume)  # another run may have ended in between
        if stored := folder.read_state():
            check_same(stored, state, set(overlay({}, changes)), output)
            stored.settings |= {k: state.settings[k] for k in FREE_ON_RESUME & changes.keys()}
        _lead(sets, model, folder, stored or state, started, team)
