"""SkyNet's mixture-of-experts head module, MOEHM (eq. 2-5)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from aslant.networks.heads.experts import EXPERTS
from aslant.networks.sharing import batch_mean
from aslant.spec import Architecture

_BALANCE_WEIGHT = 0.05
# A CPU compiles a kernel for each new batch size, so training rounds an expert's count up.
_TRAINING_MULTIPLE = 16


class Mixture(nn.Module):
    """Sends each RoI to its `top_k` experts. With one expert it is that expert, and has no gate."""

    def __init__(self, architecture: Architecture, classes: int) -> None:
        super().__init__()
        a = architecture
        self.experts = nn.ModuleList(
            EXPERTS[kind](a.neck_width, a.roi_width, classes) for kind in a.experts
        )
        self.top_k = min(a.top_k, len(a.experts))
        self.gate = None
        if len(a.experts) > 1:
            self.gate = nn.Linear(a.neck_width, len(a.experts), bias=False)
            nn.init.normal_(self.gate.weight, std=0.01)

    def forward(self, features: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """The blended outputs for `(N, C, 7, 7)` features, and the routing's loss and shares."""
        if self.gate is None:
            return self.experts[0](features).float(), {}
        summary = features.mean((2, 3))
        logits = self.gate(F.layer_norm(summary, summary.shape[1:])).float()
        gates = logits.softmax(1)
        chosen = torch.zeros_like(gates).scatter(1, logits.topk(self.top_k).indices, 1.0)
        weights = gates * chosen
        total = weights.sum(1, keepdim=True)
        # A lone weight renormalises to 1, which would leave the gate without a gradient.
        weights = weights / (total.detach() if self.top_k == 1 else total)

        parts = [
            part * weights[:, i : i + 1]
            for i, expert in enumerate(self.experts)
            if (part := self._run(expert, features, chosen[:, i] > 0)) is not None
        ]
        shares = batch_mean(chosen.mean(0))
        # The Switch Transformer's loss, which is least when the RoIs are spread evenly.
        balance = len(self.experts) * (shares / self.top_k * gates.mean(0)).sum()
        routing = {f"expert_{i}": share for i, share in enumerate(shares)}
        return torch.stack(parts).sum(0), {"loss_balance": _BALANCE_WEIGHT * balance, **routing}

    def _run(self, expert: nn.Module, features: Tensor, chosen: Tensor) -> Tensor | None:
        """Run an expert on its RoIs alone. The other rows of the result are arbitrary."""
        rows = chosen.nonzero()[:, 0]
        if torch.compiler.is_exporting():
            spare = 2  # a graph cannot skip an expert, and its runtimes mishandle an empty batch
        elif not len(rows):
            return None
        else:
            spare = -len(rows) % _TRAINING_MULTIPLE if self.training else 0
        rows = torch.cat([rows, rows.new_zeros(spare)])
        inputs = features.permute(0, 2, 3, 1).index_select(0, rows).permute(0, 3, 1, 2)
        outputs: Tensor = expert(inputs).float()
        return outputs.index_select(0, (chosen.long().cumsum(0) - 1).clamp(min=0))
