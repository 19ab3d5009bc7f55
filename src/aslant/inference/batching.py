"""Tiles from many threads, run together: what keeps an accelerator busy."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from queue import SimpleQueue

from aslant.imagery.resampling import Pixels
from aslant.inference.blocks import Candidates

Lane = Callable[[Sequence[Pixels]], Candidates]  # tiles `(H, W, bands)` of one size, as a batch


class Batcher:
    """A runtime for many threads. While the lanes are busy, waiting tiles form the next batch.

    Each lane runs one batch at a time, so with two, one's transfers overlap the other's work.
    """

    def __init__(self, lanes: Sequence[Lane], most_pixels: int) -> None:
        self._lanes: SimpleQueue[Lane] = SimpleQueue()
        for lane in lanes:
            self._lanes.put(lane)
        self._most_pixels, self._lock = most_pixels, threading.Lock()
        self._waiting: dict[Future[Candidates], Pixels] = {}

    def _take(self, own: Future[Candidates]) -> dict[Future[Candidates], Pixels]:
        """The caller's tile and others of its size; none if another caller has taken it."""
        with self._lock:
            if own not in self._waiting:
                return {}
            shape = self._waiting[own].shape
            others = [k for k, x in self._waiting.items() if x.shape == shape and k is not own]
            room = max(0, self._most_pixels // (shape[0] * shape[1]) - 1)
            return {key: self._waiting.pop(key) for key in (own, *others[:room])}

    def __call__(self, pixels: Pixels) -> Candidates:
        own: Future[Candidates] = Future()
        with self._lock:
            (self._waiting[own],) = pixels
        lane, batch = self._lanes.get(), {}
        try:
            if batch := self._take(own):
                boxes, scores = lane(list(batch.values()))
                for i, future in enumerate(batch):
                    future.set_result((boxes[i : i + 1], scores[i : i + 1]))
        except BaseException as error:
            for future in batch:
                future.set_exception(error)
        finally:
            self._lanes.put(lane)
        return own.result()
