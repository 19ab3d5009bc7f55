"""A study's results as a table and a plot."""

import csv
import io
import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from aslant.files import replacing, write_bytes
from aslant.labels.table import as_text


@dataclass
class Result:
    """One row of a study. The scores are percentages, one for each seed that is done."""

    name: str
    sizes: dict[str, int]  # parameters and multiply_adds, and the backbone_ of each
    published: dict[str, float]
    milliseconds: float | None = None
    ap50: list[float] = field(default_factory=list)
    ap75: list[float] = field(default_factory=list)

    def numbers(self) -> dict[str, float]:
        """By column. A spread is the standard deviation over the seeds."""
        values = {
            "parameters, M": self.sizes["parameters"] / 1e6,
            "backbone, M": self.sizes["backbone_parameters"] / 1e6,
            "multiply-adds, G": self.sizes["multiply_adds"] / 1e9,
            "backbone, G": self.sizes["backbone_multiply_adds"] / 1e9,
        }
        if self.milliseconds is not None:
            values["ms"] = self.milliseconds
        for name, scores in (("AP50", self.ap50), ("AP75", self.ap75)):
            values |= {name: statistics.fmean(scores)} if scores else {}
            values |= {f"{name} spread": statistics.stdev(scores)} if len(scores) > 1 else {}
        values |= {"seeds": len(self.ap50)} if self.ap50 else {}
        return values | {f"published {key}": value for key, value in self.published.items()}


def _cells(results: Sequence[Result]) -> list[list[str]]:
    rows = [result.numbers() for result in results]
    columns = list(dict.fromkeys(key for row in sorted(rows, key=len, reverse=True) for key in row))
    return [["row", *columns]] + [
        [result.name, *(f"{row[k]:.{2 * (k != 'seeds')}f}" if k in row else "" for k in columns)]
        for result, row in zip(results, rows, strict=True)
    ]


def as_markdown(results: Sequence[Result]) -> str:
    header, *rows = _cells(results)
    lines = [[re.sub(r"([|<\[\\*`])", r"\\\1", cell) for cell in row] for row in (header, *rows)]
    lines.insert(1, ["---"] * len(header))
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def plot_trade_off(results: Sequence[Result], path: Path, timed: str = "a tile") -> None:
    """Accuracy against latency, with a bar from each row's worst seed to its best."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 4.2), layout="constrained")
    for axes, name in zip(figure.subplots(1, 2), ("ap50", "ap75"), strict=True):
        for i, result in enumerate(results):
            scores = getattr(result, name)
            mean = statistics.fmean(scores)
            reach = [[mean - min(scores)], [max(scores) - mean]]
            label = result.name.replace("$", r"\$")
            marker = "os^Dv"[i // 10 % 5]  # the colours repeat after ten
            axes.errorbar(result.milliseconds, mean, reach, fmt=marker, capsize=3, label=label)
        axes.set(xlabel=f"ms {timed}", ylabel=f"{name.upper()} (%)")
        axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper")
    with replacing(path) as draft:
        figure.savefig(draft, format="png", dpi=110)


def write_results(results: Sequence[Result], folder: Path) -> None:
    text = io.StringIO()
    csv.writer(text).writerows([as_text(name), *rest] for name, *rest in _cells(results))
    write_bytes(folder / "table.csv", text.getvalue().encode())
    write_bytes(folder / "table.md", as_markdown(results).encode())
    if trained := [result for result in results if result.milliseconds]:
        plot_trade_off(trained, folder / "accuracy-latency.png")
