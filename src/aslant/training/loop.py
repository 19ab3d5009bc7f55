"""The training loop: steps, validation and checkpoints, fitted to a length or a time."""

import logging
import math
import sys
import time
from collections.abc import Iterator
from statistics import fmean

import cv2
import msgspec
import torch

from aslant.errors import AslantError
from aslant.inference.detector import CORES
from aslant.inference.torch_runtime import torch_detector
from aslant.labels.dataset import Dataset
from aslant.model_files import BEST, LAST
from aslant.networks.weights import save_network
from aslant.progress import bar
from aslant.training.learner import Learner, rate_factor
from aslant.training.run_folder import RunFolder, RunState
from aslant.training.sampling import Batch, Crops
from aslant.training.team import Team

_DEFAULT_EPOCHS = 12
_MOST_WORKERS = 14
_LOGGED_ROWS = 50
_BAD_STEPS = 20  # in a row, before a run counts as diverged
_EXPORT_SECONDS_A_MODULE = 0.1
_LARGEST_RESERVE = 0.3  # of a time budget, for the last validation and the export
_LARGEST_VALIDATION_SHARE = 0.1

_log = logging.getLogger(__name__)


def batches(learner: Learner, crops: Crops, first: int, team: Team) -> Iterator[Batch]:
    # On a CPU every core is better spent on the network, next to which crops cost little.
    feeds_gpu = learner.device.type == "cuda"
    if (workers := learner.recipe.workers) is None:
        workers = max(0, min(_MOST_WORKERS, CORES // team.local_size - 1)) * feeds_gpu
    # Forked workers share the decoded images; any other kind would get a copy each.
    workers *= sys.platform == "linux"
    return iter(
        torch.utils.data.DataLoader(
            crops,
            batch_size=None,
            sampler=range(first, 2**62),
            num_workers=workers,
            multiprocessing_context="fork" if workers else None,
            worker_init_fn=lambda _: cv2.setNumThreads(0),
            pin_memory=feeds_gpu,
        )
    )


def _step(
    learner: Learner, batch: Batch, step: int, progress: float, rank: int
) -> dict[str, float]:
    # Seeded by the step, so that a resumed run draws what an unbroken one would.
    torch.manual_seed(learner.recipe.seed * 1_000_003 + step + rank * 0x9E3779B1)
    return learner.step(batch, step, progress)


def follow(learner: Learner, crops: Crops, first: int, team: Team) -> None:
    """Take each step that the leader announces."""
    drawn = batches(learner, crops, first, team)
    while (place := team.announce()) is not None:
        _step(learner, next(drawn), place[0], place[1], team.rank)


class Loop:
    """Carries `state` on to the end. `started` is the `time.monotonic()` of this start."""

    def __init__(
        self, learner: Learner, crops: Crops, folder: RunFolder, state: RunState, started: float
    ) -> None:
        self.learner, self.crops, self.folder, self.state = learner, crops, folder, state
        self.recipe = learner.recipe
        self._origin = started - state.seconds
        self._recent: list[dict[str, float]] = []
        self._export_seconds = _EXPORT_SECONDS_A_MODULE * len(list(learner.network.modules()))

    def _elapsed(self) -> float:
        return time.monotonic() - self._origin

    def _advance(self, step_seconds: float) -> None:
        """Count a step. Under a time budget, it covers its share of the time that is left."""
        state, recipe = self.state, self.recipe
        state.step += 1
        if (budget := recipe.seconds) is None:
            steps = recipe.steps or (recipe.epochs or _DEFAULT_EPOCHS) * self.crops.per_epoch
            state.progress = min(1.0, state.step / steps)
            return
        validations = 2.5 if recipe.int8 else 1.5  # the two more that int8 needs run compiled
        reserve = validations * state.validation_seconds + self._export_seconds * (1 + recipe.int8)
        left = budget - min(reserve, _LARGEST_RESERVE * budget) - self._elapsed()
        share = step_seconds / (step_seconds + left) if left > 0 else 1
        state.progress = 1 - (1 - state.progress) * (1 - share)

    def _record(self) -> None:
        """Add a row of the means since the last one."""
        state, recent = self.state, self._recent
        epoch = state.step / self.crops.per_epoch
        rate = self.recipe.learning_rate * rate_factor(self.recipe, state.step, state.progress)
        row = {"step": state.step, "epoch": epoch, "seconds": self._elapsed(), "rate": rate}
        if recent:
            row |= {name: fmean(values[name] for values in recent) for name in recent[0]}
        state.history.append(row)
        recent.clear()

    def _validate(self, data: Dataset) -> None:
        state, learner = self.state, self.learner
        began = time.monotonic()
        detector = torch_detector(learner.average, learner.device, self.recipe.precision)
        scores = detector.evaluate(data)
        state.history[-1] |= {k: v for k, v in scores.to_dict().items() if k != "classes"}
        if self.recipe.min_score is None:
            threshold = round(min(0.95, max(0.05, scores.threshold)), 3)
            learner.average.spec = msgspec.structs.replace(detector.spec, min_score=threshold)
        save_network(learner.average, self.folder.path / LAST)
        # AP50 alone saturates, and would keep early weights whose boxes are loose.
        if (merit := scores.map50 + scores.map50_95) >= state.best:
            state.best = merit
            save_network(learner.average, self.folder.path / BEST)
        state.validation_seconds = time.monotonic() - began
        _log.info(
            "Step %d, %.1f min: AP50 %.1f, AP75 %.1f",
            *(state.step, self._elapsed() / 60, scores.map50, scores.map75),
        )

    def _can_afford_validation(self) -> bool:
        if self.recipe.seconds is None or self.state.progress == 1:
            return True
        cost = self.state.validation_seconds * self.recipe.validations
        return cost < _LARGEST_VALIDATION_SHARE * self.recipe.seconds

    def _save(self) -> None:
        self.state.seconds = self._elapsed()
        self.folder.save(self.state, self.learner.state())

    def run(self, validation: Dataset, team: Team) -> None:
        state, recipe = self.state, self.recipe
        self._save()
        drawn, bad_steps = batches(self.learner, self.crops, state.step, team), 0
        with bar() as progress:
            task = progress.add_task("Training", total=1)
            while state.progress < 1:
                began, rows = time.monotonic(), int(state.progress * _LOGGED_ROWS)
                team.announce((state.step, state.progress))
                values = _step(self.learner, next(drawn), state.step, state.progress, 0)
                self._advance(time.monotonic() - began)

                bad_steps = 0 if math.isfinite(values["gradient"]) else bad_steps + 1
                if bad_steps == _BAD_STEPS:
                    raise AslantError(
                        f"Training diverged at step {state.step}. Start again in another folder, "
                        f"with a learning_rate below {recipe.learning_rate}."
                    )
                if not bad_steps:
                    self._recent.append(values)
                loss = sum(value for name, value in values.items() if name.startswith("loss_"))
                text = f"Step {state.step}, loss {loss:.3f}"
                progress.update(task, completed=state.progress, description=text)

                due = int(state.progress * recipe.validations)
                validates = due > state.validated and self._can_afford_validation()
                state.validated = due
                if validates or int(state.progress * _LOGGED_ROWS) > rows:
                    self._record()
                if validates:
                    self._validate(validation)
                if validates or self._elapsed() - state.seconds >= recipe.checkpoint_seconds:
                    self._save()
