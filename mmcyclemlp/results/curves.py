"""The picture of a run's losses, learning rate and metrics."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from .figures import plain_style, rendered

_TITLES = {"losses": "Training loss", "rates": "Learning rate", "metrics": "Validation"}
_DETAILS = ("mAP_75", "mAP_s", "mAP_m", "mAP_l")  # With these, Mask R-CNN would have twelve lines.

Points = Sequence[Mapping[str, float]]


class CurvesFigure:
    """One figure for the whole run: building it costs more than drawing it."""

    def __init__(self, updates: int, per_epoch: int | None) -> None:
        self._per_unit = per_epoch or 1
        self._lines: dict[tuple[str, str], Any] = {}
        with plain_style():
            self._figure = Figure((12, 4.6))
            spacing = {"left": 0.05, "right": 0.985, "bottom": 0.27, "top": 0.93, "wspace": 0.26}
            self._panels = dict(zip(_TITLES, self._figure.subplots(1, 3, gridspec_kw=spacing), strict=True))
            for kind, panel in self._panels.items():
                panel.set_xlim(0, 1.02 * updates / self._per_unit)
                panel.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
                panel.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
                # Fixed places spare matplotlib from measuring every label first.
                panel.set_title(_TITLES[kind], y=1)
                panel.set_xlabel("epoch" if per_epoch else "update")
                panel.xaxis.set_label_coords(0.5, -0.1)
                panel.yaxis.set_label_coords(0, 0.5)
                panel.grid(alpha=0.3)

    def _line(self, kind: str, name: str, **style: Any) -> Any:
        if (kind, name) not in self._lines:
            panel = self._panels[kind]
            (self._lines[kind, name],) = panel.plot([], [], label=name, clip_on=kind == "losses", **style)
            if kind != "rates":
                panel.legend(loc="upper center", bbox_to_anchor=(0.5, -0.15), ncols=2, fontsize=9, frameon=False)
        return self._lines[kind, name]

    def _plot(self, kind: str, points: Points) -> None:
        names = dict.fromkeys(name for point in points for name in point if name != "iter")
        if kind == "losses" and len(names) == 2:  # The sum, and its only part.
            names = {"loss": None}
        heights = []
        for name in (name for name in names if not name.endswith(_DETAILS)):
            known = [point for point in points if name in point]
            values = [point[name] for point in known]
            line = self._line(kind, name, marker="." if kind == "metrics" else None)
            line.set_data([point["iter"] / self._per_unit for point in known], values)
            heights += values[len(values) // 30 :] if kind == "losses" else values  # The first would flatten the rest.
        self._panels[kind].set_ylim(min([0, *heights]), 1.06 * max([0, *heights]) or 1)

    def draw(self, history: Mapping[str, Points], best: Mapping[str, Any] | None) -> Image.Image:
        """``history`` has points for each panel, each with its ``iter``. ``best`` has an ``iter`` and a ``value``."""
        with plain_style():
            for kind in self._panels:
                self._plot(kind, history[kind])
            if best:
                star = self._line("metrics", "best.pth", marker="*", markersize=12, color="black", linestyle="")
                star.set_data([best["iter"] / self._per_unit], [best["value"]])
            return rendered(self._figure)
