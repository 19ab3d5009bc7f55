"""Networks in safetensors files. Nothing is ever unpickled."""

from pathlib import Path

import safetensors.torch
import torch
from msgspec.structs import replace
from torch import Tensor

from aslant.files import write_bytes
from aslant.model_files import misfit, read_spec
from aslant.networks.network import Network
from aslant.spec import METADATA_KEY, ModelSpec


def save_tensors(tensors: dict[str, Tensor], description: str, path: Path) -> None:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    write_bytes(path, safetensors.torch.save(plain, {METADATA_KEY: description}))


def save_network(network: Network, path: Path, half: bool = False) -> None:
    """`half` spares the vectors, which are small, and whose variances may not fit its range."""
    tensors = {k: v.half() if half and v.ndim > 1 else v for k, v in network.state_dict().items()}
    save_tensors(tensors, network.spec.to_json(), path)


def _least_weights(spec: ModelSpec) -> int:
    """Counted without memory, which a false description could ask for in any amount."""
    if spec.architecture.from_timm:  # its name bounds it, and some cannot be built this way
        least = {"backbone": "swift", "stage_widths": (8,) * 4, "stage_blocks": (0,) * 4}
        spec = replace(spec, architecture=replace(spec.architecture, **least))
    with torch.device("meta"):
        return Network(spec).parameter_counts()["parameters"]


def load_network(path: Path) -> Network:
    """The network in a file, on the CPU and in evaluation mode."""
    if _least_weights(spec := read_spec(path)) > path.stat().st_size:
        raise misfit(path)
    network = Network(spec)
    try:
        network.load_state_dict(safetensors.torch.load_file(path))
    except RuntimeError:
        raise misfit(path) from None
    return network.eval()
