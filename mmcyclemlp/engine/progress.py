"""What a run shows on the screen: a bar on a terminal, and plain lines anywhere else. The log file has more."""

import logging
import math
import re
import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from statistics import fmean
from typing import Any, TextIO

from mmengine.dist import get_world_size, is_main_process
from mmengine.hooks import Hook, LoggerHook
from mmengine.runner import EpochBasedTrainLoop
from tqdm import tqdm

from ..config.settings import lookup
from ..results.tables import why_unmeasured
from .best import BestHook
from .hooks import hook_of

_NOT_FOR_THE_SCREEN = re.compile(
    # These run to thousands of lines, or tell a user nothing.
    r"Config:\n|Hooks will be executed|paramwise_options|\n-{60}|Distributed training is not used"
    r'|"FileClient"|"HardDiskBackend"|Exp name: |Saving checkpoint at |The prefix is not set in metric'
    # Our own lines and the report's table say the same.
    r"|(Epoch|Iter)\((train|val|test)\)|per class results:|\n\+[-+]+\n\| +Class "
)
_RECENT_UPDATES = 50
_SECONDS_BETWEEN_LINES = 30  # While images are scored.


def is_for_the_screen(record: logging.LogRecord) -> bool:
    return not _NOT_FOR_THE_SCREEN.match(str(record.msg))


def counts_epochs(runner: Any) -> bool:
    return isinstance(runner.train_loop, EpochBasedTrainLoop)


def learning_rate(runner: Any) -> float:
    """Before any multipliers for single parameters, and of the first optimizer if there are several."""
    rates = runner.optim_wrapper.get_lr()
    return float((rates.get("base_lr") or next(iter(rates.values())))[0])


def measured(metrics: Mapping[str, Any]) -> dict[str, float]:
    """The metrics that are single numbers, without those that had nothing to measure."""
    return {
        name: value
        for name, value in scalars(metrics).items()
        if math.isfinite(value) and not why_unmeasured(name, value)
    }


def scalars(metrics: Mapping[str, Any]) -> dict[str, float]:
    return {
        name: float(value)
        for name, value in metrics.items()
        if isinstance(value, int | float) or getattr(value, "ndim", 1) == 0
    }


def _in_a_line(metrics: Mapping[str, Any] | None) -> str:
    values = (f"{name.rpartition('/')[2]} {value:.4g}" for name, value in measured(metrics or {}).items())
    return ", ".join(values) or "no metrics"


class _Bar(tqdm):
    monitor_interval = 0  # Loaders fork their workers, which is unsafe beside another thread.


class _AboveTheBar:
    """A log handler's stream that does not tear the bar."""

    def __init__(self, screen: TextIO) -> None:
        self._screen = screen

    def write(self, text: str) -> None:
        _Bar.write(text, file=self._screen, end="")

    def flush(self) -> None:
        self._screen.flush()


class ProgressHook(Hook):
    """Shows the epoch, the recent loss, the images a second and the time left."""

    priority = "LOWEST"  # After the best checkpoint is known.

    def __init__(self) -> None:
        self._terminal: TextIO | None = None
        self._bar: _Bar | None = None
        self._recent: deque[tuple[float, int, float]] = deque(maxlen=_RECENT_UPDATES)
        self._first: tuple[int, float] | None = None
        self._per_epoch = 0
        self._last_time = self._scoring_began = self._last_line = time.monotonic()

    @contextmanager
    def on_screen(self, logger: logging.Logger) -> Iterator[None]:
        """The bar exists only inside this block, so that no way of ending a run leaves it behind."""
        handler: Any = logger.handlers[0]
        screen = handler.stream
        if is_main_process() and handler.level <= logging.INFO and not screen.closed and screen.isatty():
            self._terminal = screen
            handler.setStream(_AboveTheBar(screen))
        try:
            yield
        finally:
            self._close_bar()
            self._terminal, handler.stream = None, screen

    def _close_bar(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def _show(self, place: str, done: int, total: int, details: str) -> None:
        if self._bar is None:
            layout = "{desc} {percentage:3.0f}%|{bar}| {unit}"
            options: dict[str, Any] = {"leave": False, "dynamic_ncols": True, "miniters": 0, "mininterval": 0.2}
            self._bar = _Bar(
                None, place, total, file=self._terminal, bar_format=layout, unit=details, initial=done, **options
            )
        self._bar.desc, self._bar.unit = place, details
        self._bar.update(done - self._bar.n)

    def _epoch(self, runner: Any, done: int) -> str:
        return f"epoch {math.ceil(done / self._per_epoch)}/{math.ceil(runner.max_iters / self._per_epoch)}"

    def before_train(self, runner: Any) -> None:
        self._per_epoch = len(runner.train_dataloader)
        if not counts_epochs(runner):  # An endless sampler's length is not shared out among the ranks.
            images = (lookup(runner.cfg, "train_dataloader.batch_size") or 1) * runner.cfg.get("micro_batches", 1)
            self._per_epoch = math.ceil(len(runner.train_dataloader.dataset) / (images * get_world_size()))
        logger = hook_of(runner, LoggerHook)
        self._interval = logger.interval if logger else _RECENT_UPDATES
        self._last_time = time.monotonic()

    def _status(self, runner: Any, done: int, now: float) -> str:
        seconds, images, losses = zip(*self._recent, strict=True)
        loss = fmean([loss for loss in losses if math.isfinite(loss)] or [math.nan])
        status = f"loss {loss:.4g}, {sum(images) / max(sum(seconds), 1e-9):.1f} images/s"
        # The first update also warms up, so the clock starts after it. Validations and saves count.
        self._first = self._first or (done, now)
        if done > self._first[0]:
            pace = (now - self._first[1]) / (done - self._first[0])
            status += f", {tqdm.format_interval(pace * (runner.max_iters - done))} left"
        return status

    def after_train_iter(self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        now, done = time.monotonic(), runner.iter + 1
        images = len(data_batch["inputs"]) * get_world_size()
        self._recent.append((now - self._last_time, images, float((outputs or {}).get("loss", math.nan))))
        self._last_time = now
        status = self._status(runner, done, now)
        to_go = -done % self._per_epoch if counts_epochs(runner) else runner.max_iters - done
        if self._terminal:
            self._show(self._epoch(runner, done), done, runner.max_iters, status)
        elif not to_go or (self.every_n_inner_iters(batch_idx, self._interval) and to_go >= self._interval / 2):
            runner.logger.info(f"{self._epoch(runner, done)}, update {done}/{runner.max_iters}: {status}")

    def _before_epoch(self, runner: Any, mode: str = "train") -> None:
        self._last_time = self._scoring_began = self._last_line = time.monotonic()

    def _after_iter(
        self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Any = None, mode: str = "train"
    ) -> None:
        loader = runner.val_dataloader if mode == "val" else runner.test_dataloader
        now, share, total = time.monotonic(), (batch_idx + 1) / len(loader), len(loader.dataset)
        left = tqdm.format_interval((now - self._scoring_began) * (1 / share - 1))
        activity, status = (
            "validating" if mode == "val" else "testing",
            f"{round(share * total)}/{total} images, {left} left",
        )
        if self._terminal and mode == "test":
            self._show(activity, batch_idx + 1, len(loader), status)
        elif self._terminal and self._per_epoch:
            self._show(self._epoch(runner, runner.iter), runner.iter, runner.max_iters, f"{activity}: {status}")
        elif now - self._last_line > _SECONDS_BETWEEN_LINES:
            self._last_line = now
            runner.logger.info(f"{activity}: {status}")

    def after_val_epoch(self, runner: Any, metrics: dict[str, Any] | None = None) -> None:
        best = hook_of(runner, BestHook)
        is_best = bool(best and best.record and best.record["iter"] == runner.iter)
        place = f"{self._epoch(runner, runner.iter)}, " if self._per_epoch else ""
        runner.logger.info(f"{place}validation: {_in_a_line(metrics)}" + " (best so far)" * is_best)
        self._last_time = time.monotonic()

    def after_test_epoch(self, runner: Any, metrics: dict[str, Any] | None = None) -> None:
        self._close_bar()
        runner.logger.info(f"test: {_in_a_line(metrics)}")
