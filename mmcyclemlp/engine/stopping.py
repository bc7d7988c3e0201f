"""Note SIGTERM, SIGHUP and Ctrl-C, so that a training loop can stop where it is able to save."""

import signal
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

from mmengine.dist import barrier
from mmengine.hooks import Hook

from ..system import STOP_SIGNALS, handling


class ValidationStopped(BaseException):
    """Validation was left in the middle. The model may still hold averaged weights."""


class _LoadingStopped(BaseException):
    pass


class StopRequests(Hook):
    """``requested`` is the number of the signal that has asked the run to stop, or 0."""

    requested = 0
    _is_loading = False

    def _note(self, number: int, _: object) -> None:
        if self.requested == number == signal.SIGINT:
            raise KeyboardInterrupt
        self.requested = self.requested or number
        if self._is_loading:
            self._is_loading = False
            raise _LoadingStopped

    def watching(self) -> AbstractContextManager[None]:
        return handling(STOP_SIGNALS, self._note)

    def cutting_short(self, batches: Iterator[Any]) -> Iterator[Any]:
        """``batches``, with ``None`` for the one that a signal has interrupted."""
        while True:
            try:
                self._is_loading = True
                batch = None if self.requested else next(batches)
                self._is_loading = False
            except StopIteration:
                self._is_loading = False
                return
            except _LoadingStopped:
                batch = None
            yield batch

    def before_val(self, runner: Any) -> None:
        barrier()  # No rank may leave while another still saves.

    def before_val_iter(self, runner: Any, batch_idx: int, data_batch: Any = None) -> None:
        if self.requested:
            raise ValidationStopped
