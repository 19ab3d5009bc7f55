"""The same jobs on a Dask cluster, whose workers must see the images at the same paths."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from uuid import uuid4

from aslant.errors import AslantError
from aslant.inference.blocks import Job, run_block
from aslant.inference.detector import Workers
from aslant.inference.openvino_runtime import OpenVinoRuntime
from aslant.inference.seams import Found

_CONNECT_SECONDS = 15


@lru_cache(maxsize=2)
def _runtime(model: bytes, precision: str) -> OpenVinoRuntime:
    return OpenVinoRuntime(model, precision)


def _work(job: Job, model: bytes, precision: str) -> Found:
    runtime = _runtime(model, precision)
    return run_block(job, runtime.spec, runtime)


@contextmanager
def cluster_workers(address: str, model: Path, precision: str) -> Iterator[Workers]:
    if model.suffix != ".onnx":
        raise AslantError(f"A cluster runs ONNX models. Run 'aslant export {model}' first.")
    if not find_spec("distributed"):
        raise AslantError(
            "--cluster needs the cluster extra. In Aslant's folder, run: pip install '.[cluster]'"
        )
    from distributed import Client

    try:
        client: Any = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise AslantError(f"Cannot reach a Dask scheduler at {address}: {error}") from None
    with client, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        # A task, not scattered data, so that the scheduler can make it again if a worker dies.
        weights = client.submit(bytes, model.read_bytes())
        threads = sum(client.nthreads().values())
        if not threads:
            raise AslantError(f"The scheduler at {address} has no workers. Start some first.")

        def submit(job: Job) -> Any:
            # Bound into the function, since Dask would take the job's own tuples for tasks.
            return client.submit(partial(_work, job), weights, precision, key=f"aslant-{uuid4()}")

        yield Workers(submit, 8 * threads)
