from pathlib import Path

import aslant
from aslant.cli.options import READING, Assignments, Output, Reading, assigned_settings, listed
from aslant.presets import DEFAULT_PRESET


def train(
    *data: Path,
    model: str = DEFAULT_PRESET,
    output: Output,
    time: str | None = None,
    epochs: float | None = None,
    scale: float | None = None,
    bands: str | None = None,
    recipe: Path | None = None,
    assignments: Assignments = None,
    device: str | None = None,
    devices: int | None = None,
    resume: bool = False,
    reading: Reading = READING,
) -> None:
    """Train a model, and export it.

    Args:
        data: One data set or more: a folder, a data.yaml, or a label file.
        model: A preset (see 'aslant info'); or, to fine-tune, aerial, sar-ships, a run folder or
            a .safetensors file.
        output: The folder for the run.
        time: Fit the whole run into this time, such as 30m or 1h30m.
        epochs: Or train for this many passes over the data.
        scale: Resample the images by this. By default it is chosen from the objects' sizes.
        bands: The bands to use, counted from 1, such as 3,2,1 or 1,2,3,4.
        recipe: A TOML file of settings.
        assignments: One setting as key=value; may be repeated.
        device: cpu, cuda, cuda:N or mps. By default, an accelerator if there is one.
        devices: Share each batch among this many GPUs of this machine, or CPU processes.
        resume: Continue the run in the output folder, if there is one.
    """
    from aslant.training.recipe import overlay

    flags = {"time": time, "epochs": epochs, "scale": scale, "device": device, "devices": devices}
    flags_given = flags | {"bands": listed(bands, int, "--bands")}
    settings = overlay(assigned_settings(assignments), flags_given)
    source = reading.keywords()
    print(
        aslant.train(data, model, output, recipe=recipe, source=source, resume=resume, **settings)
    )
