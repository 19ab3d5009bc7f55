"""What a run keeps on disk, and how it is picked up again."""

import csv
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
import safetensors.torch
from filelock import FileLock, Timeout
from msgspec import Struct
from torch import Tensor

from aslant.errors import AslantError
from aslant.files import clear_drafts, read_text, write_bytes
from aslant.model_files import BEST, EXPORTED, LAST, read_description
from aslant.networks.weights import save_tensors
from aslant.presets import Settings
from aslant.reports.curves import plot_curves
from aslant.spec import FORMAT, parse_versioned
from aslant.training.recipe import read_recipe

_CHECKPOINT, _METRICS, _CURVES, _RECIPE = (
    "checkpoint.safetensors",
    "metrics.csv",
    "curves.png",
    "recipe.toml",
)
_DIGEST = ".labels"
_FILES = (BEST, LAST, EXPORTED, _CHECKPOINT, _METRICS, _CURVES, _RECIPE)


class RunState(Struct, kw_only=True):
    """Where a run stands; stored as JSON in its checkpoint."""

    format: int = FORMAT
    model: str
    settings: Settings
    data: str  # a digest of the images' names and labels
    step: int = 0
    seconds: float = 0.0
    progress: float = 0.0  # 1 once the last step is done
    validated: int = 0  # how many of the recipe's validations are behind it
    validation_seconds: float = 0.0  # what the latest one took
    best: float = -1.0
    history: list[dict[str, float]] = []


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def finished(self) -> bool:
        return (self.path / EXPORTED).exists() and not self.unfinished

    @property
    def unfinished(self) -> bool:
        return (self.path / _CHECKPOINT).exists()

    @property
    def decoded(self) -> Path:
        """Where the images that do not fit in memory wait."""
        return self.path / ".decoded"

    def check_unused(self, resume: bool) -> None:
        """Refuse to start where that would replace anything."""
        if self.path.is_file():
            raise AslantError(f"{self.path} is a file. Give a folder for the run.")
        if self.unfinished:
            if not resume:
                raise AslantError(
                    f"{self.path} holds an unfinished run. Add --resume, or give another folder."
                )
        elif taken := [name for name in _FILES if (self.path / name).exists()]:
            what = "a finished run" if self.finished else taken[0]
            raise AslantError(f"{self.path} already holds {what}. Give another folder.")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other processes out. The system lifts the lock if this one is killed."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(self.path / ".lock").acquire(timeout=0)
        except Timeout:
            raise AslantError(f"Another run is using {self.path}. Give another folder.") from None
        with held:
            for name in _FILES:
                clear_drafts(self.path / name)
            yield

    def read_state(self) -> RunState | None:
        path = self.path / _CHECKPOINT
        return parse_versioned(read_description(path), RunState, path) if path.exists() else None

    def read_settings(self) -> Settings:
        return read_recipe(self.path / _RECIPE)

    def read_tensors(self) -> dict[str, Tensor]:
        return safetensors.torch.load_file(self.path / _CHECKPOINT)

    def save(self, state: RunState, tensors: dict[str, Tensor]) -> None:
        """Write the checkpoint, and then the files for people that follow from it."""
        save_tensors(tensors, msgspec.json.encode(state).decode(), self.path / _CHECKPOINT)
        write_bytes(self.path / _RECIPE, msgspec.toml.encode(state.settings))
        if state.history:
            text = io.StringIO()
            writer = csv.DictWriter(text, list({k: 0 for row in state.history for k in row}))
            writer.writeheader()
            writer.writerows({k: f"{v:.7g}" for k, v in row.items()} for row in state.history)
            write_bytes(self.path / _METRICS, text.getvalue().encode())
            plot_curves(state.history, self.path / _CURVES)

    def read_digest(self) -> str | None:
        """Of the labels that a finished run had. Runs of format 1 did not keep it."""
        path = self.path / _DIGEST
        return read_text(path) if path.exists() else None

    def finish(self, state: RunState) -> None:
        write_bytes(self.path / _DIGEST, state.data.encode())
        (self.path / _CHECKPOINT).unlink()
