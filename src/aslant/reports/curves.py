"""A training run's losses and scores over time."""

from pathlib import Path

from matplotlib.figure import Figure

from aslant.files import replacing

_PANELS = {"loss_": "Training loss", "map": "Validation AP (%)", "expert_": "Share of RoIs"}


def plot_curves(history: list[dict[str, float]], path: Path) -> None:
    """One panel for each kind of column that the rows have."""
    columns = list(dict.fromkeys(name for row in history for name in row))
    panels = {p: [c for c in columns if c.startswith(p)] for p in _PANELS}
    panels = {prefix: names for prefix, names in panels.items() if names}
    figure = Figure(figsize=(4.5 * len(panels), 3.6), layout="constrained")
    grid = figure.subplots(1, len(panels), squeeze=False)[0]
    for axes, (prefix, names) in zip(grid, panels.items(), strict=True):
        for name in names:
            points = [(row["seconds"] / 60, row[name]) for row in history if name in row]
            axes.plot(*zip(*points, strict=True), ".-", label=name.removeprefix("loss_"))
        axes.set(
            title=_PANELS[prefix], xlabel="minutes", ylim=(0, 100 if prefix == "map" else None)
        )
        axes.grid(alpha=0.3)
        axes.legend(fontsize="small")
    with replacing(path) as draft:
        figure.savefig(draft, format="png", dpi=110)
