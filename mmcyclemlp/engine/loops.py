"""Training loops that accumulate gradients, stop safely and resume exactly.

An iteration is always one update, of ``cfg.micro_batches`` forward and backward passes. Schedules,
intervals and averages therefore mean the same on any number of processes.
"""

import math
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from mmengine.dist import all_reduce, barrier, get_rank
from mmengine.hooks import Hook
from mmengine.runner import EpochBasedTrainLoop, IterBasedTrainLoop

from ..checkpoints import latest_checkpoint
from ..errors import InputError
from .batches import micro_batches, reseed, seekable
from .hooks import SafeCheckpointHook


class _Termination(Hook):
    """Notes a SIGTERM or Ctrl-C. Validation ends at once if nothing is unsaved; training first ends its update."""

    requested = 0

    def _note(self, number: int, _: object) -> None:
        if self.requested == signal.SIGINT:  # torchrun passes a second Ctrl-C on as SIGTERM.
            raise KeyboardInterrupt
        self.requested = number

    @contextmanager
    def watching(self) -> Iterator[None]:
        # Only the main thread can handle signals, and a job in the background is meant to ignore Ctrl-C.
        numbers = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
        previous = {n: signal.signal(n, self._note) for n in numbers if signal.getsignal(n) != signal.SIG_IGN}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def before_val(self, runner: Any) -> None:
        barrier()  # No rank may leave while another still saves.

    def before_val_iter(self, runner: Any, batch_idx: int, data_batch: Any = None) -> None:
        if self.requested and any(saver.saved_iter == runner.iter for saver in _savers(runner)):
            raise SystemExit(128 + self.requested)


def _savers(runner: Any) -> list[SafeCheckpointHook]:
    return [hook for hook in runner.hooks if isinstance(hook, SafeCheckpointHook)]


class _SafeLoop:
    """What the two loops share."""

    runner: Any
    dataloader: Any
    _iter: int
    _epoch: int
    _max_iters: int

    def _set_up(self, endless: bool) -> None:
        if not len(self.dataloader):
            raise InputError("The training set is smaller than one batch. Lower train_dataloader.batch_size.")
        self.dataloader = seekable(self.dataloader, self.runner.seed, endless)
        self._termination = _Termination()
        self.runner.register_hook(self._termination)

    def _batches(self, skip: int) -> Iterator[tuple[int, Any]]:
        sampler = self.dataloader.batch_sampler
        sampler.iteration, sampler.skip = self._iter, skip
        return enumerate(self.dataloader, skip)

    @contextmanager
    def _running(self) -> Iterator[None]:
        runner, count = self.runner, self.runner.cfg.get("micro_batches", 1)
        if count > 1:
            runner.optim_wrapper.initialize_count_status(runner.model, self._iter * count, self._max_iters * count)
        with self._termination.watching():
            yield

    def _update(self, index: int, batch: Any) -> None:
        runner = self.runner
        runner.call_hook("before_train_iter", batch_idx=index, data_batch=batch)
        reseed(runner.seed, get_rank(), self._iter, 1)
        parts = micro_batches(batch, runner.cfg.get("micro_batches", 1))
        logs = [runner.model.train_step(part, optim_wrapper=runner.optim_wrapper) for part in parts]
        outputs = {key: sum(log[key].detach() for log in logs) / len(logs) for key in logs[0]}
        # Every rank must take the same decision, or the others would wait for it for ever.
        alarms = torch.tensor([not math.isfinite(outputs["loss"]), self._termination.requested], dtype=torch.int32)
        all_reduce(alarms, "max")
        if alarms[0]:
            raise InputError(
                f"The loss is not finite at iteration {self._iter + 1}, so training has stopped. Lower the learning "
                f"rate or turn mixed precision off. Last good checkpoint: {latest_checkpoint(runner.work_dir)}"
            )
        runner.call_hook("after_train_iter", batch_idx=index, data_batch=batch, outputs=outputs)
        self._iter += 1
        if alarms[1]:
            meta = {"epoch": self._epoch, "iter": self._iter, "batches_done": index + 1}
            for saver in _savers(runner):
                saver.save(runner, f"interrupted_iter_{self._iter}.pth", meta)
            runner.logger.info(f"Stopped, and saved at iteration {self._iter}. Continue with --resume.")
            barrier()
            raise SystemExit(128 + int(alarms[1]))


class EpochLoop(_SafeLoop, EpochBasedTrainLoop):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._set_up(endless=False)

    def run(self) -> torch.nn.Module:
        with self._running():
            return super().run()

    def run_epoch(self) -> None:
        self.runner.call_hook("before_train_epoch")
        self.runner.model.train()
        for index, batch in self._batches(skip=self.runner.resumed_meta.pop("batches_done", 0)):
            self._update(index, batch)
        self.runner.call_hook("after_train_epoch")
        self._epoch += 1


class IterLoop(_SafeLoop, IterBasedTrainLoop):
    def __init__(self, runner: Any, dataloader: Any, **kwargs: Any) -> None:
        # The original mmengine would start the loader's workers here, before the place to resume is known.
        loader = runner.build_dataloader(dataloader, seed=runner.seed)
        workers, loader.num_workers = loader.num_workers, 0
        super().__init__(runner, loader, **kwargs)
        loader.num_workers = workers
        self._set_up(endless=True)

    def run(self) -> torch.nn.Module:
        runner = self.runner
        with self._running():
            runner.call_hook("before_train")
            runner.call_hook("before_train_epoch")
            batches = self._batches(skip=self._iter)
            while self._iter < self._max_iters and not self.stop_training:
                runner.model.train()
                self._update(*next(batches))
                self._decide_current_val_interval()
                due = self._iter % self.val_interval == 0 or self._iter == self._max_iters
                if runner.val_loop is not None and self._iter >= self.val_begin and due:
                    runner.val_loop.run()
            runner.call_hook("after_train_epoch")
            runner.call_hook("after_train")
        return runner.model
