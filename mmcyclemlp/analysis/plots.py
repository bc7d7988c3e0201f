"""The figures that the analyses save."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from matplotlib.colors import LogNorm
from matplotlib.figure import Figure


def _save(figure: Figure, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)


def plot_receptive_fields(fields: Mapping[str, Any], path: Path) -> None:
    """Figure 4: one panel for each model, on a shared logarithmic scale."""
    figure = Figure((1 + 4 * len(fields), 4.2), layout="constrained")
    panels = figure.subplots(1, len(fields), squeeze=False)[0]
    for panel, (name, field) in zip(panels, fields.items(), strict=True):
        image = panel.imshow(field.clamp_min(1e-9), norm=LogNorm(1e-3, 1), cmap="inferno")
        panel.set_title(name, parse_math=False, fontsize=9)
    figure.colorbar(image, ax=list(panels), label="gradient, relative to its peak")
    _save(figure, path)


def plot_resolution(accuracies: Mapping[int, float], path: Path) -> None:
    """Figure 3: accuracy over the test size, and its change from 224 (or the size nearest to it)."""
    figure = Figure((9, 3.6), layout="constrained")
    sizes = sorted(accuracies)
    anchor = min(sizes, key=lambda size: abs(size - 224))
    for panel, base, label in zip(
        figure.subplots(1, 2), (0, accuracies[anchor]), ("top-1 (%)", f"change from {anchor}"), strict=True
    ):
        panel.plot(sizes, [accuracies[size] - base for size in sizes], "o-")
        panel.set(xlabel="test size (pixels)", ylabel=label, xticks=sizes)
        panel.grid(alpha=0.3)
    _save(figure, path)


def plot_speedups(speedups: Mapping[str, Mapping[str, float]], title: str, path: Path) -> None:
    """Bars of each contender's speed, relative to the first of its row."""
    bars = sum(len(row) + 1 for row in speedups.values())
    figure = Figure((10, 1 + 0.19 * bars), layout="constrained")
    panel, position, ticks = figure.subplots(), 0, {}
    for work, row in speedups.items():
        colours = ["tab:red" if name == "ours" else "silver" for name in row]
        drawn = panel.barh(range(position, position + len(row)), list(row.values()), color=colours)
        panel.bar_label(drawn, [f" {name} {ratio:.1f}x" for name, ratio in row.items()], fontsize=7)
        ticks[position + (len(row) - 1) / 2] = work
        position += len(row) + 1
    panel.set_yticks(list(ticks), list(ticks.values()), fontsize=8)
    panel.set(xlabel="speed, relative to the first bar of each group", ylim=(position - 1, -1), title=title)
    panel.margins(x=0.2)
    _save(figure, path)
