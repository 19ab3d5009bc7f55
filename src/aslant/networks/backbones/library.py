"""Any timm model as a backbone."""

from pathlib import Path
from typing import Any
from unittest.mock import patch

import timm
import torch.nn.functional as F
from torch import Tensor, nn

from aslant.errors import AslantError, unknown

_STRIDES = (4, 8, 16, 32)


def _configuration(name: str) -> Any:
    # Only timm's own names: a "hf-hub:" name in a model file would cause a connection.
    if not timm.is_model(name) or ":" in name:
        raise AslantError(
            f"Unknown backbone {name!r}. Use 'mihe', 'swift' or a name from timm.list_models()."
        )
    try:
        return timm.get_pretrained_cfg(name)
    except RuntimeError:
        variants = timm.list_pretrained(name.partition(".")[0] + ".*")
        raise unknown("backbone", name, variants) from None


def takes_one_size(name: str) -> bool:
    """Whether a backbone is built for a single input size, as most transformers are."""
    return bool(getattr(_configuration(name), "fixed_input_size", False))


def _check_loaded(model: nn.Module, file: Path) -> None:
    """For some families timm passes over weights that do not fit, and leaves random ones."""

    def mark(tensor: Tensor) -> tuple[int, float]:
        return tensor.numel(), tensor.float().max().item()

    stored = {mark(tensor) for tensor in timm.models.load_state_dict(str(file)).values()}
    loaded = [mark(weight) in stored for weight in model.parameters() if weight.ndim > 1]
    if sum(loaded) < 0.9 * len(loaded):
        raise ValueError("it holds the weights of another network")


class TimmBackbone(nn.Module):
    """`pretrained` is True for the hub's weights, a local file, or False for random ones."""

    def __init__(self, name: str, size: int, bands: int, pretrained: bool | Path) -> None:
        super().__init__()
        options: dict[str, Any] = {"img_size": size} if takes_one_size(name) else {}
        if isinstance(pretrained, Path):
            options["pretrained_cfg_overlay"] = {"file": str(pretrained)}
        try:
            # Without this the hub's client describes the environment in its requests.
            with patch("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", new=True):
                model: Any = timm.create_model(
                    name, pretrained=bool(pretrained), features_only=True, in_chans=bands, **options
                )
            if isinstance(pretrained, Path):
                _check_loaded(model, pretrained)
        except Exception as error:  # the hub, the file formats and timm each have their own
            if not pretrained:
                raise AslantError(f"timm cannot make {name} a backbone: {error}") from error
            source = "the Hugging Face hub" if pretrained is True else pretrained
            raise AslantError(
                f"Cannot get pretrained weights for {name} from {source}: "
                f"{str(error).strip().partition(chr(10))[0]}\n"
                "Give a local copy with --set pretrained=FILE, or start from random weights "
                "with --set pretrained=false."
            ) from error
        self.model = model
        self.mean, self.std = model.pretrained_cfg["mean"], model.pretrained_cfg["std"]
        self.channels_last = "NHWC" in str(getattr(model, "output_fmt", ""))
        # The deepest map nearest to each stride. A plain transformer has stride 16 alone.
        strides = model.feature_info.reduction()
        self.picks = [
            min(range(len(strides)), key=lambda i: (max(strides[i] / s, s / strides[i]), -i))
            for s in _STRIDES
        ]
        self.channels = [model.feature_info.channels()[i] for i in self.picks]

    def forward(self, x: Tensor) -> list[Tensor]:
        maps = self.model(x)
        result = []
        for pick, stride in zip(self.picks, _STRIDES, strict=True):
            level = maps[pick].permute(0, 3, 1, 2) if self.channels_last else maps[pick]
            size = x.shape[2] // stride, x.shape[3] // stride
            if level.shape[2:] != size:
                level = F.interpolate(level, size, mode="bilinear")
            result.append(level)
        return result
