"""What changes in a training step: the weights, their average, and the optimisers."""

import copy
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from aslant.networks.devices import autocast, place
from aslant.networks.matching import Targets
from aslant.networks.network import Network
from aslant.training.muon import Muon
from aslant.training.recipe import Recipe
from aslant.training.sampling import Batch

_FINAL_RATE = 0.02
_HELD_UNTIL = 0.3  # of the linear schedule
_THINNEST_MATRIX = 16  # thinner weights are depthwise kernels and read-outs, which Muon harms


def rate_factor(recipe: Recipe, step: int, progress: float) -> float:
    """The share of the learning rate at a step, `progress` of the way through training."""
    # A short run must not be all warm-up.
    warm = min(1, max((step + 1) / (recipe.warmup + 1), progress * 10))
    if recipe.schedule == "steps":
        return warm * 0.1 ** sum(progress >= milestone for milestone in recipe.milestones)
    return warm * max(_FINAL_RATE, min(1, (1 - progress) / (1 - _HELD_UNTIL)))


def _freeze(network: Network, stages: int) -> None:
    """Stop training whatever the first stages' output depends on, in any backbone."""
    side = network.spec.tile if network.spec.fixed_tile else 64
    output = network.eval().backbone(torch.zeros(1, len(network.spec.bands), side, side))[
        stages - 1
    ]
    output.sum().backward()
    for parameter in network.backbone.parameters():
        parameter.requires_grad_(parameter.grad is None)
    network.zero_grad()


def _optimizers(network: Network, recipe: Recipe, pretrained: bool) -> list[torch.optim.Optimizer]:
    members = defaultdict(list)
    for name, weight in network.named_parameters():
        if weight.requires_grad:
            thin = weight.ndim < 2 or min(weight.shape[:2]) < _THINNEST_MATRIX
            in_backbone = name.startswith("backbone.")
            # On a ResNet's wide layers Muon would cost as much again as the step itself.
            muon = recipe.optimizer == "muon" and not thin and not (in_backbone and pretrained)
            members[muon, in_backbone, weight.ndim > 1].append(weight)
    groups: dict[bool, list[dict[str, Any]]] = {False: [], True: []}
    for (muon, in_backbone, decays), weights in members.items():
        rate = recipe.learning_rate * (recipe.backbone_rate if in_backbone else 1)
        decay = recipe.weight_decay * decays
        groups[muon].append({"params": weights, "lr": rate, "peak": rate, "weight_decay": decay})
    if recipe.optimizer == "sgd":
        return [torch.optim.SGD(groups[False], momentum=0.9, fused=True)]
    adam = torch.optim.Adam if recipe.optimizer == "adam" else torch.optim.AdamW
    rest = [Muon(groups[True], recipe.precision)] if groups[True] else []
    return [adam(groups[False], fused=True), *rest]


def _floats(network: Network) -> list[Tensor]:
    return [x for x in network.state_dict().values() if x.is_floating_point()]


class Learner:
    """Trains `network`; `average` is the running average that is validated and kept."""

    def __init__(self, network: Network, recipe: Recipe, device: torch.device) -> None:
        self.network, self.recipe, self.device = network, recipe, device
        # Random weights and their statistics are not worth keeping as they are.
        pretrained = bool(recipe.pretrained) and network.spec.architecture.from_timm
        if pretrained and recipe.frozen_stages:
            _freeze(network, recipe.frozen_stages)
        place(network, device)
        self.average = copy.deepcopy(network).eval()
        network.train()
        for module in network.backbone.modules() if pretrained else ():
            if isinstance(module, nn.BatchNorm2d):
                module.train(module.weight.requires_grad and not recipe.frozen_norm)
        self.optimizers = _optimizers(network, recipe, pretrained)
        self._trained = [weight for weight in network.parameters() if weight.requires_grad]
        self._pairs = _floats(self.average), _floats(network)

    def step(self, batch: Batch, step: int, progress: float) -> dict[str, float]:
        """Learn from one batch, unless its gradient is not finite. Returns what to log."""
        pixels, *targets = (x.to(self.device, non_blocking=True) for x in (batch[0], *batch[1]))
        with autocast(self.device, self.recipe.precision):
            values = self.network.loss(pixels, Targets(*targets))
        total = torch.stack([v for name, v in values.items() if name.startswith("loss_")]).sum()
        total.backward()  # type: ignore[no-untyped-call]
        values["gradient"] = nn.utils.clip_grad_norm_(self._trained, self.recipe.clip, foreach=True)
        if values["gradient"].isfinite():
            factor = rate_factor(self.recipe, step, progress)
            for optimizer in self.optimizers:
                for group in optimizer.param_groups:
                    group["lr"] = group["peak"] * factor
                optimizer.step()
            # The window grows with the run, so that early weights do not linger in a short one.
            decay = min(self.recipe.average, step / (step + 20))
            torch._foreach_lerp_(*self._pairs, 1 - decay)
        for optimizer in self.optimizers:
            optimizer.zero_grad()
        return dict(zip(values, torch.stack(list(values.values())).tolist(), strict=True))

    def state(self) -> dict[str, Tensor]:
        """Everything that `restore` needs, by name."""
        tensors = self._networks().state_dict()
        for name, weight in self.network.named_parameters():
            for optimizer in self.optimizers:
                for key, value in optimizer.state.get(weight, {}).items():
                    tensors[f"optimizer.{name}.{key}"] = value
        return tensors

    def restore(self, tensors: dict[str, Tensor]) -> None:
        weights = dict(self.network.named_parameters())
        owners = {w: o for o in self.optimizers for g in o.param_groups for w in g["params"]}
        for path in [path for path in tensors if path.startswith("optimizer.")]:
            name, _, key = path.removeprefix("optimizer.").rpartition(".")
            weight, value = weights[name], tensors.pop(path)
            # Fused optimisers take it that the state has its weight's memory layout.
            value = torch.empty_like(weight).copy_(value) if value.ndim else value.to(self.device)
            owners[weight].state[weight][key] = value
        self._networks().load_state_dict(tensors)

    def _networks(self) -> nn.Module:
        return nn.ModuleDict({"network": self.network, "average": self.average})
