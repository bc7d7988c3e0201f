"""Record a run's losses, rate and metrics, and redraw them at each validation."""

import math
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import Any

from mmengine.dist import master_only
from mmengine.hooks import Hook

from ..results.own_files import CURVES_NAME, HISTORY_NAME, read_own_json, replace_json, replace_picture
from .best import BestHook
from .hooks import hook_of
from .progress import counts_epochs, learning_rate, measured

_POINTS = 200  # However long the run is.


class CurvesHook(Hook):
    """The history has a file of its own, as a checkpoint is saved before its epoch's validation."""

    priority = "LOWEST"  # After the best checkpoint is known.

    def __init__(self) -> None:
        self._history: dict[str, list[dict[str, float]]] = {"losses": [], "rates": [], "metrics": []}
        self._losses: dict[str, list[float]] = defaultdict(list)
        self._figure: Any = None
        self._is_training = self._is_unsaved = False
        self._drawn_iter: int | None = None

    @master_only
    def before_train(self, runner: Any) -> None:
        self._is_training = True
        earlier = (runner.resumed_meta and read_own_json(Path(runner.work_dir, HISTORY_NAME))) or {}
        for kind in self._history:  # What followed the checkpoint is about to be repeated.
            self._history[kind] = [point for point in earlier.get(kind, ()) if point["iter"] <= runner.iter]

    def _add(self, kind: str, iteration: int, values: dict[str, float]) -> None:
        earlier = [point for point in self._history[kind] if point["iter"] < iteration]
        self._history[kind] = [*earlier, {"iter": iteration, **values}]
        self._is_unsaved = True

    def _ends_a_point(self, runner: Any) -> bool:
        # Counted from the end, so that the last point is a mean of as many losses as the others.
        return (runner.max_iters - runner.iter - 1) % -(-runner.max_iters // _POINTS) == 0

    @master_only
    def before_train_iter(self, runner: Any, batch_idx: int, data_batch: Any = None) -> None:
        if not runner.iter or self._ends_a_point(runner):
            self._add("rates", runner.iter + 1, {"learning rate": learning_rate(runner)})

    @master_only
    def after_train_iter(self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        for name, value in (outputs or {}).items():
            if "loss" in name and math.isfinite(value := float(value)):
                self._losses[name].append(value)
        if self._ends_a_point(runner):
            self._add("losses", runner.iter + 1, {name: fmean(values) for name, values in self._losses.items()})
            self._losses.clear()

    def _save(self, runner: Any) -> None:
        if self._is_unsaved:
            replace_json(self._history, Path(runner.work_dir, HISTORY_NAME))
            self._is_unsaved = False

    def before_save_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        self._save(runner)

    def _draw(self, runner: Any) -> None:
        from ..results.curves import CurvesFigure  # Only the first rank pays for importing matplotlib.

        self._save(runner)
        if self._figure is None:
            per_epoch = len(runner.train_dataloader) if counts_epochs(runner) else None
            self._figure = CurvesFigure(runner.max_iters, per_epoch)
        best = hook_of(runner, BestHook)
        picture = self._figure.draw(self._history, best.record if best else None)
        replace_picture(picture, Path(runner.work_dir, CURVES_NAME))
        self._drawn_iter = runner.iter

    def after_val_epoch(self, runner: Any, metrics: dict[str, Any] | None = None) -> None:
        if self._is_training:
            self._add("metrics", runner.iter, measured(metrics or {}))
            self._draw(runner)

    def after_train(self, runner: Any) -> None:
        if self._is_training and self._drawn_iter != runner.iter:
            self._draw(runner)
