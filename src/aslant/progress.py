"""Progress bars, on standard error and only on a terminal."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from rich.console import Console
from rich.progress import Progress

T = TypeVar("T")

console = Console(stderr=True)


def bar() -> Progress:
    return Progress(
        console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal
    )


def track(items: Sequence[T], description: str) -> Iterator[T]:
    """Iterate under a bar."""
    with bar() as progress:
        yield from progress.track(items, description=description)
