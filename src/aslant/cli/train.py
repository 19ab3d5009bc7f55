import tomllib
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import aslant
from aslant.cli.options import Output


def _parse(assignment: str) -> tuple[str, Any]:
    """`key=value`, where the value is TOML but needs no quotes or brackets."""
    key, equals, text = assignment.partition("=")
    if not equals:
        raise aslant.AslantError(f"--set takes key=value, not {assignment!r}.")
    return key.strip().replace("-", "_"), _value(text.strip())


def _value(text: str) -> Any:
    try:
        return tomllib.loads(f"v = {text.lower() if text in ('True', 'False') else text}")["v"]
    except tomllib.TOMLDecodeError:
        if "," in text or text.startswith("["):
            return [_value(part.strip()) for part in text.strip("[]()").split(",")]
        return text


def train(
    data: Path,
    /,
    *,
    model: str,
    output: Output,
    time: str | None = None,
    epochs: float | None = None,
    scale: float | None = None,
    recipe: Path | None = None,
    assignments: Annotated[list[str] | None, Parameter(name="--set")] = None,
    device: str | None = None,
    resume: bool = False,
) -> None:
    """Train a model, and export it.

    Args:
        data: A DOTA or YOLO-OBB data set.
        model: A preset (see 'aslant info'), or a run folder or .safetensors file to go on from.
        output: The folder for the run.
        time: Fit the whole run into this time, such as 30m or 1h30m.
        epochs: Or train for this many passes over the data.
        scale: Resample the images by this. By default it is chosen from the objects' sizes.
        recipe: A TOML file of settings.
        assignments: One setting as key=value; may be repeated.
        device: cpu, cuda, cuda:N or mps. By default, an accelerator if there is one.
        resume: Continue the run in the output folder, if there is one.
    """
    from aslant.training.recipe import overlay, resolve

    flags = {"time": time, "epochs": epochs, "scale": scale, "device": device}
    settings = overlay(dict(map(_parse, assignments or ())), flags)
    resolve(settings)  # keeps `--set model=...` and the like from reaching the call below
    print(aslant.train(data, model, output, recipe=recipe, resume=resume, **settings))
