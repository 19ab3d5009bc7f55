from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import aslant
from aslant.cli.options import READING, Assignments, Reading, assigned_settings, listed


def study(
    file: Path,
    data: Path | None = None,
    /,
    *,
    output: Annotated[Path | None, Parameter(name=["--output", "-o"])] = None,
    dry_run: bool = False,
    jobs: int = 1,
    model: str | None = None,
    seeds: str | None = None,
    assignments: Assignments = None,
    reading: Reading = READING,
) -> None:
    """Train a list of settings over seeds, and print their sizes, latency and scores.

    Args:
        file: The study, as a TOML file.
        data: The data set to train and score on.
        output: The folder for the runs and the table. A study in it goes on where it stopped.
        dry_run: Only count each row's parameters and multiply-adds.
        jobs: How many runs train at once. Small ones leave a GPU mostly idle.
        model: A preset in place of the study's own.
        seeds: In place of the study's own, such as 0,1,2.
        assignments: One setting for every row, as key=value; may be repeated.
    """
    from aslant.reports.study import as_markdown

    settings: dict[str, Any] = assigned_settings(assignments) | {"model": model}
    settings |= {"seeds": listed(seeds, int, "--seeds"), "source": reading.keywords()}
    results = aslant.study(file, data, output, dry_run=dry_run, jobs=jobs, **settings)
    print(as_markdown(results), end="")
