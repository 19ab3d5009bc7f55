"""Training every row of a study over its seeds, and tabulating the results."""

import logging
import statistics
import timeit
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from aslant.api.models import load, require_torch, train
from aslant.errors import AslantError
from aslant.files import PathLike, write_bytes
from aslant.labels.reading import Collection
from aslant.presets import Settings, preset
from aslant.reports.study import Result, write_results
from aslant.spec import ModelSpec
from aslant.training.recipe import overlay, resolve
from aslant.training.studies import Row, read_study

_TIMINGS = 9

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


def _milliseconds(run: Path, side: int) -> float:
    detector = load(run)
    shape = (
        1,
        *[detector.spec.tile if detector.spec.fixed_tile else side] * 2,
        len(detector.spec.bands),
    )
    pixels = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    times = timeit.repeat(lambda: detector.runtime(pixels), number=1, repeat=1 + _TIMINGS)
    return 1e3 * statistics.median(times[1:])


def _scores(run: Path, collection: Collection, split: str) -> dict[str, Any]:
    """Kept in the run's folder, so that a study that resumes does not score it again."""
    path = run / f"scores-{split}.json"
    if not path.exists():
        write_bytes(path, msgspec.json.encode(load(run).evaluate(collection.get(split)).to_dict()))
    return dict(msgspec.json.decode(path.read_bytes()))


def study(
    file: PathLike,
    data: PathLike | None = None,
    output: PathLike | None = None,
    *,
    dry_run: bool = False,
    source: dict[str, Any] | None = None,
    **settings: Any,
) -> list[Result]:
    """Train each row of a study file over its seeds, and write the table into `output`.

    Called again, it goes on where it stopped. `dry_run` only counts the rows' sizes. `settings`
    go on top of every row's, and may also hold `model` and `seeds`. See docs/studies.md.
    """
    require_torch("A study")
    plan, rows = read_study(Path(file), settings)
    if dry_run:
        return [Result(x.name, _sizes(x, plan.classes, plan.side), x.published) for x in rows]
    if data is None or output is None:
        raise AslantError("A study needs DATA and a folder (-o DIR), unless it is a --dry-run.")
    results, split = [], plan.split or "val"
    reads = [resolve(row.settings)[1].source(Path(data), **source or {}) for row in rows]
    collections = {text: Collection(data, x) for text, x in {repr(x): x for x in reads}.items()}
    for row, read in zip(rows, reads, strict=True):
        classes = collections[repr(read)].get(split).classes  # a wrong split stops it now
        results.append(Result(row.name, _sizes(row, len(classes), plan.side), row.published))
    for seed in plan.seeds:  # a whole table comes first, and then its spread
        for row, read, result in zip(rows, reads, results, strict=True):
            _log.info("%s, seed %d", row.name, seed)
            run = Path(output, row.folder, f"seed-{seed}")
            own: Settings = row.settings | {"seed": seed}
            train(data, row.model, run, source=source, resume=True, **own)
            scores = _scores(run, collections[repr(read)], split)
            result.ap50.append(scores["map50"])
            result.ap75.append(scores["map75"])
            result.milliseconds = result.milliseconds or _milliseconds(run, plan.side)
            write_results(results, Path(output))
    return results
