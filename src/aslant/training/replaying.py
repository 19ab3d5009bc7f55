"""CUDA graphs. Launched one by one, a small network's kernels leave a GPU idle most of the time."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


class Replayed[T]:
    """A function whose kernels are recorded once for each set of shapes, and launched together.

    It must not wait for the device, or depend on a Python value that changes. The next call
    overwrites its results.
    """

    def __init__(self, function: Callable[..., T], device: torch.device) -> None:
        self._function, self._device = function, device
        self._stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
        self._pool = torch.cuda.graph_pool_handle()
        self._records: dict[tuple[torch.Size, ...], tuple[Any, list[Tensor], T]] = {}
        self._warm = False

    def _warm_up(self, tensors: tuple[Tensor, ...]) -> T:
        """A plain call, in which libraries do the setting up that cannot be recorded."""
        main = torch.cuda.current_stream()
        self._stream.wait_stream(main)
        with torch.cuda.stream(self._stream):
            results = self._function(*tensors)
        main.wait_stream(self._stream)
        self._warm = True
        return results

    def _record(self, tensors: tuple[Tensor, ...]) -> tuple[Any, list[Tensor], T]:
        graph, inputs = torch.cuda.CUDAGraph(), [x.clone() for x in tensors]
        # Another thread may be pinning the next batch meanwhile.
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            return graph, inputs, self._function(*inputs)

    def __call__(self, *tensors: Tensor) -> T:
        with torch.cuda.device(self._device):
            if not self._warm:
                return self._warm_up(tensors)
            if (shapes := tuple(x.shape for x in tensors)) not in self._records:
                self._records[shapes] = self._record(tensors)
            graph, inputs, results = self._records[shapes]
            torch._foreach_copy_(inputs, tensors)
            graph.replay()
            return results
