"""How Numba compiles the kernels, and finds them again in a later process."""

import contextlib
from collections.abc import Callable
from typing import Any, cast

from numba import njit
from numba.core.caching import FunctionCache
from numba.core.runtime.nrt import rtsys
from numba.extending import register_jitable


class _Cache(FunctionCache):
    """Numba's own first imports its whole compiler and SciPy's BLAS, a fifth of a short command.

    Finished code needs only the allocator. Where there is none yet, compiling imports the rest.
    """

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)  # type: ignore[no-untyped-call]


def compiled[F: Callable[..., Any]](function: F, **options: Any) -> F:
    kernel: Any = njit(nogil=True, error_model="numpy", **options)(function)
    # With no folder to write to, neither the package's nor the user's, each process compiles.
    with contextlib.suppress(RuntimeError):
        kernel._cache = _Cache(function)  # type: ignore[no-untyped-call]
    return cast(F, kernel)


def threaded[F: Callable[..., Any]](function: F) -> F:
    """For sums over a `prange`, which may be taken in any order."""
    return compiled(function, parallel=True, fastmath=True)


def helper[F: Callable[..., Any]](function: F) -> F:
    """For what only kernels call. As a kernel it would compile anew for each literal argument."""
    return register_jitable(error_model="numpy")(function)
