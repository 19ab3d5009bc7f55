"""Options and output that several subcommands share."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

Output = Annotated[Path, Parameter(name=["--output", "-o"])]
Device = Annotated[str, Parameter(help="cpu, cuda, cuda:N or mps.")]
Precision = Annotated[str, Parameter(help="fp32, bf16, or auto: bf16 where the hardware has it.")]
Scale = Annotated[
    float | None, Parameter(help="Resample the images by this, in place of the model's own scale.")
]
Json = Annotated[bool, Parameter(name="--json", help="Print JSON.")]


def print_table(rows: Iterable[Sequence[str]], text_columns: int = 1) -> None:
    """Aligned columns: the first ones to the left, the numbers after them to the right."""
    table = list(rows)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        cells = [
            cell.ljust(width) if i < text_columns else cell.rjust(width)
            for i, (cell, width) in enumerate(zip(row, widths, strict=True))
        ]
        print("  ".join(cells).rstrip())
