"""Progress bars, on standard error and only on a terminal."""

import time
from collections.abc import Iterator, Sequence
from typing import Any, Self

from rich.console import Console
from rich.progress import Progress

_console = Console(stderr=True)


def bar() -> Progress:
    """A bar with its description, the share done and the time left."""
    return Progress(
        console=_console,
        transient=True,
        redirect_stdout=False,
        disable=not _console.is_terminal,
        speed_estimate_period=120,
    )


def track[T](items: Sequence[T], description: str) -> Iterator[T]:
    """Iterate under a bar."""
    with bar() as progress:
        yield from progress.track(items, description=description)


class PixelBar:
    """A bar over a number of images that also shows megapixels a second."""

    def __init__(self, description: str, images: int) -> None:
        self._description, self._bar = description, bar()
        self._task = self._bar.add_task(description, total=images)
        self._began, self._pixels = time.monotonic(), 0.0

    def __enter__(self) -> Self:
        self._bar.__enter__()
        return self

    def __exit__(self, *details: Any) -> None:
        self._bar.__exit__(*details)

    def advance(self, images: float, pixels: float) -> None:
        self._pixels += pixels
        rate = self._pixels / 1e6 / max(time.monotonic() - self._began, 1e-6)
        text = f"{self._description} at {rate:.0f} megapixels/s"
        self._bar.update(self._task, advance=images, description=text)
