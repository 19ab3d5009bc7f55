"""A teacher's network, run beside the student's."""

import torch

from aslant.errors import AslantError
from aslant.model_files import locate
from aslant.networks.devices import place
from aslant.networks.network import Network
from aslant.networks.weights import load_network
from aslant.spec import ModelSpec
from aslant.training.recipe import Recipe


def teacher_network(recipe: Recipe, student: ModelSpec, device: torch.device) -> Network:
    """The network whose features `distil` imitates."""
    path = locate(recipe.teacher, exported=False)
    if path.suffix != ".safetensors":
        raise AslantError(f"distil needs the teacher's .safetensors file, not {path}.")
    network = load_network(path)
    spec = network.spec
    if spec.bands != student.bands:
        theirs, ours = (",".join(x.bands) for x in (spec, student))
        raise AslantError(f"To distil, the teacher must take the bands {ours}, not {theirs}.")
    if spec.fixed_tile and spec.tile != recipe.crop:
        raise AslantError(f"This teacher takes one size alone. Give --set crop={spec.tile}.")
    place(network, device)
    return network
