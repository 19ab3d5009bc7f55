"""What changes in a training step: the weights, their average, and the optimisers."""

import copy
import math
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils import clip_grad_norm_

from aslant.networks.devices import autocast, compute_type, place
from aslant.networks.matching import Targets
from aslant.networks.network import Network
from aslant.networks.sharing import batch_mean, share_statistics, shared_among
from aslant.training.distilling import teacher_network
from aslant.training.muon import Muon
from aslant.training.recipe import Recipe
from aslant.training.sampling import Batch

_FINAL_RATE = 0.02
_FP16_SCALE = 2**12  # on the loss, so that small gradients do not vanish; halved at each overflow
_FP16_RECOVERY = 200  # steps, after each of which a scale that was halved doubles again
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
        # Not fused, which fails when an expert gets its first RoI after the first step
        return [torch.optim.SGD(groups[False], momentum=0.9, foreach=True)]
    adam = torch.optim.Adam if recipe.optimizer == "adam" else torch.optim.AdamW
    rest = [Muon(groups[True], recipe.precision)] if groups[True] else []
    return [adam(groups[False], fused=True), *rest]


def _floats(network: Network) -> list[Tensor]:
    return [x for x in network.state_dict().values() if x.is_floating_point()]


class _Loss(nn.Module):
    """DistributedDataParallel follows a module's `forward`, which for a network is prediction."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixels: Tensor, targets: Targets, guides: list[Tensor]) -> dict[str, Tensor]:
        return self.network.loss(pixels, targets, guides)


class Learner:
    """Trains `network`; `average` is the running average that is validated and kept.

    With several `processes`, each has a learner, and gives it an equal part of each batch.
    """

    def __init__(
        self, network: Network, recipe: Recipe, device: torch.device, processes: int = 1
    ) -> None:
        self.network, self.recipe, self.device = network, recipe, device
        architecture, self._processes = network.spec.architecture, processes
        # Random weights and their statistics are not worth keeping as they are.
        pretrained = bool(recipe.pretrained) and architecture.from_timm
        if pretrained and recipe.frozen_stages:
            _freeze(network, recipe.frozen_stages)
        place(network, device)
        self.average = copy.deepcopy(network).eval()
        network.train()
        for module in network.backbone.modules() if pretrained else ():
            if isinstance(module, nn.BatchNorm2d):
                module.train(module.weight.requires_grad and not recipe.frozen_norm)
        self._loss: nn.Module = _Loss(network)
        if processes > 1:
            share_statistics(network)
            # An expert may get no RoI, and a timm model may have layers past its last feature.
            plain = not architecture.from_timm or architecture.backbone.startswith("resnet")
            idle = len(architecture.experts) > 1 or not plain
            self._loss = DistributedDataParallel(self._loss, find_unused_parameters=idle)
        self._teacher = teacher_network(recipe, network.spec, device) if recipe.distil else None
        for each in filter(None, (network, self._teacher)) if recipe.compile else ():
            each.backbone.compile(dynamic=False)
        self.optimizers = _optimizers(network, recipe, pretrained)
        self._trained = [weight for weight in network.parameters() if weight.requires_grad]
        self._pairs = _floats(self.average), _floats(network)
        half = compute_type(device, recipe.precision) == torch.half
        self.loss_scale = self._largest_scale = _FP16_SCALE if half else 1

    @torch.no_grad()
    def _guides(self, pixels: Tensor) -> list[Tensor]:
        return self._teacher.imitated(*self._teacher.features(pixels)) if self._teacher else []

    def gradients(self, batch: Batch) -> dict[str, float]:
        """Leave the batch's clipped gradient in the weights. Returns what to log."""
        tensors = batch.pixels, *batch.targets
        pixels, *targets = (x.to(self.device, non_blocking=True) for x in tensors)
        with shared_among(self._processes):
            with autocast(self.device, self.recipe.precision):
                values = self._loss(pixels, Targets(*targets), self._guides(pixels))
            if self._teacher:
                values["loss_imitation"] = values["loss_imitation"] * self.recipe.distil
            total = torch.stack([v for k, v in values.items() if k.startswith("loss_")]).sum()
            (total * self.loss_scale).backward()  # type: ignore[no-untyped-call]
            if self.loss_scale != 1:
                found = [weight.grad for weight in self._trained if weight.grad is not None]
                torch._foreach_div_(found, self.loss_scale)
            values["gradient"] = clip_grad_norm_(self._trained, self.recipe.clip, foreach=True)
            numbers = batch_mean(torch.stack(list(values.values())))
        return dict(zip(values, numbers.tolist(), strict=True))  # the step's wait for the device

    def step(self, batch: Batch, step: int, progress: float) -> dict[str, float]:
        """Learn from one batch, unless its gradient is not finite. Returns what to log."""
        values = self.gradients(batch)
        if math.isfinite(values["gradient"]):
            factor = rate_factor(self.recipe, step, progress)
            for optimizer in self.optimizers:
                for group in optimizer.param_groups:
                    group["lr"] = group["peak"] * factor
                optimizer.step()
            # The window grows with the run, so that early weights do not linger in a short one.
            decay = min(self.recipe.average, step / (step + 20))
            torch._foreach_lerp_(*self._pairs, 1 - decay)
            if step % _FP16_RECOVERY == 0:
                self.loss_scale = min(2 * self.loss_scale, self._largest_scale)
        else:
            self.loss_scale = max(1, self.loss_scale // 2)
        for optimizer in self.optimizers:
            optimizer.zero_grad()
        return values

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
