"""Networks in safetensors files. Nothing is ever unpickled."""

from pathlib import Path

import safetensors.torch
from torch import Tensor

from aslant.errors import AslantError
from aslant.files import write_bytes
from aslant.model_files import read_spec
from aslant.networks.network import Network
from aslant.spec import METADATA_KEY


def save_tensors(tensors: dict[str, Tensor], description: str, path: Path) -> None:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    write_bytes(path, safetensors.torch.save(plain, {METADATA_KEY: description}))


def save_network(network: Network, path: Path, half: bool = False) -> None:
    """`half` spares the vectors, which are small, and whose variances may not fit its range."""
    tensors = {k: v.half() if half and v.ndim > 1 else v for k, v in network.state_dict().items()}
    save_tensors(tensors, network.spec.to_json(), path)


def load_network(path: Path) -> Network:
    """The network in a file, on the CPU and in evaluation mode."""
    network = Network(read_spec(path))
    try:
        network.load_state_dict(safetensors.torch.load_file(path))
    except RuntimeError:
        raise AslantError(f"{path} is damaged: its weights do not fit its description.") from None
    return network.eval()
