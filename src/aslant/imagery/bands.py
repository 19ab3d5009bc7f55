"""Which bands of an image a model is shown."""

import re
from collections.abc import Sequence

from aslant.errors import AslantError

RGB = ("red", "green", "blue")
GREY = ("grey",)


def role(interpretation: str, description: str | None) -> str:
    """What a band says it is: a colour, "alpha", "palette", or "" if it does not say."""
    described = re.sub(r"[^a-z]|band", "", (description or "").lower())
    if described:
        colour = next((name for name in RGB if described in (name, name[0])), None)
        # A single "B" with a number, as in B04, is a band's code and not blue.
        if colour and not re.fullmatch(r"b\d+", (description or "").lower()):
            return colour
    return interpretation if interpretation in (*RGB, "alpha", "palette") else ""


def own_bands(roles: Sequence[str]) -> tuple[str, ...]:
    """The bands of a model that is trained on such an image: colours, grey, or all by number."""
    data = [str(i) for i, role in enumerate(roles, 1) if role != "alpha"]
    if "palette" in roles or len(data) == 3 or set(RGB) <= set(roles):
        return RGB
    return GREY if len(data) == 1 else tuple(data)


def choose_bands(
    name: str, roles: Sequence[str], wanted: Sequence[str], given: Sequence[int] | None
) -> list[int]:
    """The bands to read, counted from 1, for a model that takes `wanted`.

    One band is repeated for a colour model, and three are averaged for a grey one.
    """
    data = [i for i, role in enumerate(roles, 1) if role != "alpha"]
    numbered = wanted[0].isdigit()
    if given:
        chosen = list(given)
    elif numbered:
        chosen = list(map(int, wanted))
    elif set(RGB) <= set(roles):
        chosen = [roles.index(colour) + 1 for colour in RGB]
    elif len(data) in (1, 3):
        chosen = data
    else:
        example = "3,2,1 for blue, green, red, near-infrared" if len(data) > 3 else "1"
        raise AslantError(
            f"{name} has {len(data)} bands and does not say which is which; the model takes "
            f"{', '.join(wanted)}. Name them with --bands, for example {example}."
        )
    if not all(1 <= band <= len(roles) for band in chosen):
        raise AslantError(
            f"{name} has bands 1 to {len(roles)}, but {','.join(map(str, chosen))} are needed. "
            "Choose among its own with --bands."
        )
    if len(chosen) not in ((len(wanted),) if numbered else (1, 3)):
        raise AslantError(f"The model takes {len(wanted)} bands, and --bands names {len(chosen)}.")
    return chosen
