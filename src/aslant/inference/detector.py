"""The one prediction pipeline: images become jobs, jobs run side by side, results merge."""

import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from aslant.errors import AslantError
from aslant.evaluation.precision import LOWEST_SCORE, Scores, score
from aslant.geometry.overlap import nms
from aslant.imagery.decoding import Source
from aslant.imagery.raster import Raster
from aslant.inference.blocks import Job, Runtime, run_block
from aslant.inference.journal import Journal
from aslant.inference.scenes import Options, Scene
from aslant.inference.seams import Found
from aslant.labels.dataset import Dataset
from aslant.labels.detections import Detections
from aslant.progress import PixelBar
from aslant.spec import ModelSpec

CORES = os.process_cpu_count() or 1
THREADS = min(4, CORES)  # each holds a block in memory, and shares the cores with the others


class Workers(NamedTuple):
    submit: Callable[[Job], Any]  # returns a future
    ahead: int  # jobs to keep submitted


class _Step(NamedTuple):
    """A job of a scene, or with no job the scene's end, or the error that ended it early."""

    scene: Scene
    job: Job | None = None
    future: Any = None
    error: AslantError | None = None


class Detector:
    """A model that is ready to predict. `aslant.load` makes one.

    `shared` is the runtime in a form that `threads` threads can call at once, if it has one.
    """

    def __init__(
        self,
        spec: ModelSpec,
        runtime: Runtime,
        shared: Runtime | None = None,
        threads: int = THREADS,
    ) -> None:
        self.spec, self.runtime, self.shared, self.threads = spec, runtime, shared, threads

    @property
    def classes(self) -> tuple[str, ...]:
        return self.spec.classes

    def predict(self, image: Source | Raster, **options: Any) -> Detections:
        """The objects in a file, a URL or an HxWxC array of any size, best first.

        Boxes are in the image's pixels. The keywords are `min_score`, `classes`, `scale`, `gsd`,
        `bands`, `values`, `within`, `scales` and `flip`, as in docs/predicting.md.
        """
        found = Detections.concatenate(
            list(self.stream([Scene(image, self.spec, Options.of(options))]))
        )
        return found[np.argsort(-found.scores, kind="stable")]

    def detect(self, data: Dataset, **options: Any) -> list[Detections]:
        """All that scoring needs of each image of a data set, within the area that is labelled."""
        given = Options.of({"min_score": LOWEST_SCORE} | options)
        scenes = [
            Scene(x.raster, self.spec, replace(given, scale=given.scale or x.scale), x.area)
            for x in data
        ]
        with PixelBar("Scoring", len(scenes)) as bar:
            parts = self.stream(scenes, bar=bar)
            by_image = itertools.groupby(parts, lambda part: part.raster)
            return [Detections.concatenate(list(group)) for _, group in by_image]

    def evaluate(self, data: Dataset, **options: Any) -> Scores:
        """Predict each whole image of a data set, and score the result."""
        return score(data, self.detect(data, **options))

    @contextmanager
    def _threads(self, scenes: Sequence[Scene]) -> Iterator[Workers]:
        def now(job: Job) -> Future[Found]:
            future: Future[Found] = Future()
            try:
                future.set_result(run_block(job, self.spec, self.runtime))
            except AslantError as error:
                future.set_exception(error)
            return future

        def submit(job: Job) -> Future[Found]:
            # A lone job is quickest with every core on each tile; many, with a core each.
            if self.shared is None or (len(scenes) == 1 and len(scenes[0].jobs) == 1):
                return now(job)
            return pool.submit(run_block, job, self.spec, self.shared)

        # Photos often wait for the interpreter or for a model of their size, which a spare thread
        # makes up for. Among a scene's few blocks it would leave the last to run alone.
        ahead = 4 * self.threads
        pool = ThreadPoolExecutor(self.threads + (len(scenes) > ahead))
        try:
            with ThreadPoolExecutor(1) as aside:
                # Numba takes a while to load, during which the first tiles can be decoded.
                aside.submit(nms, np.ones((1, 5)), [1], 0)
                yield Workers(submit, 0 if self.shared is None else ahead)
        finally:
            pool.shutdown(cancel_futures=True)

    def stream(
        self,
        scenes: Sequence[Scene],
        *,
        journal: Journal | None = None,
        workers: AbstractContextManager[Workers] | None = None,
        bar: PixelBar | None = None,
        on_error: Callable[[AslantError], None] | None = None,
    ) -> Iterator[Detections]:
        """Each scene's objects in turn, a large one's in parts.

        A scene gives nothing until all its jobs are in the journal, so a damaged one gives nothing
        at all: its error is raised, or else passed to `on_error`.
        """
        kept = nullcontext(journal) if journal else Journal()
        with workers or self._threads(scenes) as (submit, ahead), kept as results:
            failed = None
            for scene, job, future, error in _ahead(_steps(scenes, submit, results), ahead):
                if scene is failed:
                    continue
                try:
                    if error:
                        raise error
                    if job and future:
                        results.put(job, future.result())
                except AslantError as problem:
                    if on_error is None:
                        raise
                    failed = scene
                    on_error(problem)
                    continue
                if job is None:
                    yield from scene.detections(results.get)
                elif bar:
                    pixels = scene.raster.width * scene.raster.height
                    bar.advance(1 / len(scene.jobs), pixels / len(scene.jobs) if future else 0)


def _steps(scenes: Iterable[Scene], submit: Callable[[Job], Any], done: Journal) -> Iterator[_Step]:
    for scene in scenes:
        try:
            jobs = scene.jobs
        except AslantError as error:
            yield _Step(scene, error=error)
            continue
        for job in jobs:
            yield _Step(scene, job, None if done.holds(job) else submit(job))
        yield _Step(scene)


def _ahead(steps: Iterable[_Step], count: int) -> Iterator[_Step]:
    """The same steps, drawn `count` before they are needed."""
    waiting: deque[_Step] = deque()
    for step in steps:
        waiting.append(step)
        if len(waiting) > count:
            yield waiting.popleft()
    yield from waiting
