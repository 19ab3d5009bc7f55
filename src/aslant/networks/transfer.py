"""Starting a network from another's weights, though its classes or bands may differ."""

import torch
from torch import Tensor, nn

from aslant.networks.heads.swift import SwiftHead
from aslant.networks.network import Network


def _for_bands(weight: Tensor, old: int, new: int) -> Tensor:
    """A first convolution for another count of bands, which answers a grey image as before."""
    # Bands pair off in turn, and one that has several partners is shared out between them.
    pairs = (torch.arange(old)[:, None] - torch.arange(new)) % min(old, new) == 0
    shares = pairs / pairs.sum(1, keepdim=True)
    by_band = weight.reshape(len(weight), -1, old, *weight.shape[2:])
    return torch.einsum("opbyx,bn->opnyx", by_band, shares).flatten(1, 2)


def take_weights(network: Network, parent: Network) -> tuple[int, int]:
    """Copy whatever fits. Returns how many tensors that was, and how many there are."""
    own, given = network.state_dict(), parent.state_dict()
    bands = len(parent.spec.bands), len(network.spec.bands)
    first = next(name for name, x in parent.named_modules() if isinstance(x, nn.Conv2d)) + ".weight"
    if bands[0] != bands[1]:
        given[first] = _for_bands(given[first], *bands)
    if isinstance(network.head, SwiftHead) and isinstance(parent.head, SwiftHead):
        rows, parent_rows = (SwiftHead.output_rows(x.spec.classes) for x in (network, parent))
        shared = rows.keys() & parent_rows.keys()
        for name in (f"head.{x}" for x in network.head.output_tensors()):
            if name in given and given[name].shape[1:] == own[name].shape[1:]:
                merged = own[name].clone()
                merged[[rows[x] for x in shared]] = given[name][[parent_rows[x] for x in shared]]
                given[name] = merged
    fitting = {k: v for k, v in given.items() if k in own and v.shape == own[k].shape}
    network.load_state_dict(fitting, strict=False)
    return len(fitting), len(own)
