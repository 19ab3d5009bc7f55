"""Training every row of a study over its seeds, and tabulating the results."""

import json
import logging
import statistics
import timeit
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from aslant.api.models import train
from aslant.errors import AslantError
from aslant.files import PathLike, read_text, write_bytes
from aslant.inference.detector import CORES, Detector
from aslant.inference.loading import load, require_torch
from aslant.labels.dataset import Dataset
from aslant.labels.reading import Collection
from aslant.presets import Settings, preset
from aslant.reports.study import Result, write_results
from aslant.spec import ModelSpec
from aslant.training.recipe import overlay, resolve
from aslant.training.studies import Row, read_study

_TIMINGS = 9
_MOST_JOBS = 64

_log = logging.getLogger(__name__)


def _sizes(row: Row, classes: int, side: int) -> dict[str, int]:
    import torch

    from aslant.networks.network import Network
    from aslant.networks.sizes import multiply_adds

    architecture = resolve(overlay(preset(row.model), row.settings))[0]
    torch.manual_seed(0)  # an untrained gate decides which experts count
    network = Network(
        ModelSpec(name="", architecture=architecture, classes=("",) * classes, tile=side)
    )
    return network.parameter_counts() | multiply_adds(network, side)


def _device(row: Row) -> str:
    from aslant.networks.devices import pick_device

    return str(pick_device(resolve(row.settings)[1].device))


def _milliseconds(detector: Detector, side: int) -> float:
    shape = (
        1,
        *[detector.spec.tile if detector.spec.fixed_tile else side] * 2,
        len(detector.spec.bands),
    )
    pixels = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    times = timeit.repeat(lambda: detector.runtime(pixels), number=1, repeat=1 + _TIMINGS)
    return 1e3 * statistics.median(times[1:])


def _scored_sets(
    rows: list[Row], data: PathLike, split: str, source: dict[str, Any]
) -> list[Dataset]:
    """What each row is scored on. Any mistake in that stops the study before it trains."""
    collections: dict[str, Collection] = {}
    sets = []
    for row in rows:
        recipe = resolve(row.settings)[1]
        reading = recipe.source(Path(data), **source)
        if (key := repr(reading)) not in collections:
            collections[key] = Collection(data, reading)
        scored, trained = collections[key].get(split), collections[key].joined(recipe.train_on)
        if {x.path for x in scored if x.area is None} & {x.path for x in trained}:
            raise AslantError(
                f"Row {row.name!r} would be scored on {split} images that it trains on. "
                "Give the study another split, or another train_on."
            )
        sets.append(scored.with_classes(recipe.classes) if recipe.classes else scored)
    return sets


def _claim(folder: Path, row: Row) -> None:
    """A row's runs count only for the settings that they were started with."""
    from aslant.training.planning import FREE_ON_RESUME

    path = folder / "row.json"
    settings = {k: v for k, v in row.settings.items() if k not in FREE_ON_RESUME}
    text = json.dumps({"model": row.model, **settings}, sort_keys=True, default=str)
    if any(folder.glob("seed-*/*.safetensors")) and path.exists() and read_text(path) != text:
        raise AslantError(
            f"{folder} was started with other settings, which {path.name} there lists. "
            "Give those, remove that folder, or give the study another."
        )
    write_bytes(path, text.encode())


class _Trial(NamedTuple):
    """One row with one seed."""

    row: Row
    seed: int
    data: PathLike
    source: dict[str, Any] | None
    scored: Dataset
    split: str
    run: Path

    def scores(self, jobs: int) -> dict[str, Any]:
        """Kept in the run's folder, so that a study that resumes does not score it again."""
        from aslant.training.planning import labels_digest

        row, run = self.row, self.run
        _log.info("%s, seed %d", row.name, self.seed)
        own: Settings = row.settings | {"seed": self.seed}
        if jobs > 1 and _device(row) != "cpu":
            own.setdefault("workers", max(0, CORES // jobs - 1))
        train(self.data, row.model, run, source=self.source, resume=True, **own)
        path = run / f"scores-{self.split}-{labels_digest(self.scored)[:8]}.json"
        if not path.exists():
            scores = load(run, device=_device(row)).evaluate(self.scored)
            write_bytes(path, json.dumps(scores.to_dict()).encode())
        return dict(json.loads(read_text(path)))


def study(
    file: PathLike,
    data: PathLike | None = None,
    output: PathLike | None = None,
    *,
    dry_run: bool = False,
    jobs: int = 1,
    source: dict[str, Any] | None = None,
    **settings: Any,
) -> list[Result]:
    """Train each row of a study file over its seeds, and write the table into `output`.

    Called again, it goes on where it stopped. `dry_run` only counts the rows' sizes. `jobs` runs
    train at once. `settings` go on top of every row's, and may also hold `model` and `seeds`. See
    docs/studies.md.
    """
    require_torch("A study")
    from joblib import Parallel, delayed

    if not 1 <= jobs <= _MOST_JOBS:
        raise AslantError(f"The number of jobs is from 1 to {_MOST_JOBS}, not {jobs}.")
    plan, rows = read_study(Path(file), settings)
    if dry_run:
        return [Result(x.name, _sizes(x, plan.classes, plan.side), x.published) for x in rows]
    if data is None or output is None:
        raise AslantError("A study needs DATA and a folder (-o DIR), unless it is a --dry-run.")
    results, sets = [], _scored_sets(rows, data, plan.split, source or {})
    for row, scored in zip(rows, sets, strict=True):
        _claim(Path(output, row.folder), row)
        results.append(Result(row.name, _sizes(row, len(scored.classes), plan.side), row.published))
    trials = [  # a whole table comes first, and then its spread
        _Trial(
            row, seed, data, source, scored, plan.split, Path(output, row.folder, f"seed-{seed}")
        )
        for seed in plan.seeds
        for row, scored in zip(rows, sets, strict=True)
    ]
    parallel = Parallel(jobs, return_as="generator", batch_size=1)
    done = parallel(delayed(trial.scores)(jobs) for trial in trials)
    for trial, scores, result in zip(trials, done, cycle(results)):
        _log.info("%s, seed %d: AP50 %.1f", trial.row.name, trial.seed, scores["map50"])
        result.ap50.append(scores["map50"])
        result.ap75.append(scores["map75"])
        write_results(results, Path(output))
    for trial, result in zip(trials, results, strict=False):  # once nothing else is running
        detector = load(trial.run, device=_device(trial.row))
        result.milliseconds = _milliseconds(detector, plan.side)
    write_results(results, Path(output))
    return results
