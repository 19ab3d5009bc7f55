"""The one exception for mistakes that the user can mend."""

from collections.abc import Iterable
from difflib import get_close_matches


class AslantError(ValueError):
    """Bad input or settings. The message names the file or value, and the remedy."""


def few(names: Iterable[str]) -> str:
    """The first of some names, for a message."""
    listed = sorted(names)
    return ", ".join(map(repr, listed[:5])) + (", ..." if len(listed) > 5 else "")


def unknown(kind: str, name: str, choices: Iterable[str]) -> AslantError:
    """An error for a name that is not among `choices`, with the nearest one if it looks a typo."""
    known = sorted(choices)
    close = get_close_matches(name, known, n=1)
    hint = f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(known)}."
    return AslantError(f"Unknown {kind} {name!r}. {hint}")
