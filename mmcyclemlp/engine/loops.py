"""Training loops that accumulate gradients, stop safely and resume exactly.

An iteration is always one update, of ``cfg.micro_batches`` forward and backward passes. Schedules,
intervals and averages therefore mean the same on any number of processes.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import torch
from mmengine.dist import all_reduce, barrier, get_rank
from mmengine.hooks import EMAHook
from mmengine.runner import EpochBasedTrainLoop, IterBasedTrainLoop

from ..checkpoints import latest_checkpoint
from ..errors import InputError
from .batches import micro_batches, reseed, seekable
from .hooks import SafeCheckpointHook, is_finite
from .stopping import StopRequests, ValidationStopped

_LONGEST_OVERFLOW = 25  # Updates in a row. A loss scale comes down from 2**16 in fewer.


class _Statistics:
    """A copy of a model's running statistics, which a forward pass changes even if its update is dropped."""

    def __init__(self, model: torch.nn.Module) -> None:
        layers = [layer for layer in model.modules() if getattr(layer, "track_running_stats", False)]
        self._live = [buffer for layer in layers if layer.training for buffer in layer.buffers(recurse=False)]
        self._copies = [buffer.clone() for buffer in self._live]

    def restore(self) -> None:
        for buffer, copy in zip(self._live, self._copies, strict=True):
            buffer.copy_(copy)


def _agreed(*alarms: int) -> list[int]:
    """The largest of each alarm over all ranks. They must decide alike, or some would wait for ever."""
    values = torch.tensor(alarms, dtype=torch.int32)
    all_reduce(values, "max")
    return values.tolist()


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
        self._stop = StopRequests()
        self._overflows = 0
        self.runner.register_hook(self._stop)

    @property
    def _passes(self) -> int:
        return self.runner.cfg.get("micro_batches", 1)

    def _batches(self, skip: int) -> Iterator[tuple[int, Any]]:
        sampler = self.dataloader.batch_sampler
        sampler.iteration, sampler.skip = self._iter, skip
        batches = iter(self.dataloader)
        # Loading an accumulated batch can take as long as running it.
        return enumerate(self._stop.cutting_short(batches) if self._passes > 1 else batches, skip)

    @contextmanager
    def _running(self) -> Iterator[None]:
        runner, count = self.runner, self._passes
        if count > 1:
            runner.optim_wrapper.initialize_count_status(runner.model, self._iter * count, self._max_iters * count)
        with self._stop.watching():
            try:
                yield
            except ValidationStopped:
                for hook in runner.hooks:
                    if isinstance(hook, EMAHook):  # Its weights are in the model while it is validated.
                        hook.after_val_epoch(runner)
                self._save(batches_done=0)
                raise SystemExit(128 + self._stop.requested) from None

    def _save(self, batches_done: int) -> None:
        meta = {"epoch": self._epoch, "iter": self._iter, "batches_done": batches_done}
        for hook in self.runner.hooks:
            if isinstance(hook, SafeCheckpointHook) and hook.saved_iter != self._iter:
                hook.save(self.runner, f"interrupted_iter_{self._iter}.pth", meta)
        self.runner.logger.info(f"Stopped, and saved at iteration {self._iter}. Run the same command with --resume.")

    def _save_and_exit(self, batches_done: int, signal_number: int) -> NoReturn:
        self._save(batches_done)
        barrier()
        raise SystemExit(128 + signal_number)

    def _survive_overflow(self, statistics: _Statistics | None) -> None:
        """Go on after a loss that is not finite, if a loss scaler has skipped the update and nothing is damaged."""
        self._overflows += 1
        if statistics is not None and _has_scaler(self.runner) and self._overflows < _LONGEST_OVERFLOW:
            statistics.restore()
            if not _agreed(not is_finite(self.runner.model))[0]:
                self.runner.logger.info(f"float16 overflowed at iteration {self._iter + 1}, so its update was skipped")
                return
        raise InputError(
            f"The loss is not finite at iteration {self._iter + 1}, so training has stopped. Lower the learning "
            f"rate or turn mixed precision off. Last good checkpoint: {latest_checkpoint(self.runner.work_dir)}"
        )

    def _update(self, index: int, batch: Any) -> None:
        runner, passes = self.runner, self._passes
        if passes > 1 and (signal_number := _agreed(self._stop.requested)[0]):
            self._save_and_exit(index, signal_number)
        runner.call_hook("before_train_iter", batch_idx=index, data_batch=batch)
        reseed(runner.seed, get_rank(), self._iter, 1)
        statistics = _Statistics(runner.model) if passes > 1 or _has_scaler(runner) else None
        logs: list[dict[str, Any]] = []
        for part in micro_batches(batch, passes):
            if logs and statistics and (signal_number := _agreed(self._stop.requested)[0]):
                statistics.restore()  # The update is dropped: a resumed run repeats it.
                self._save_and_exit(index, signal_number)
            logs.append(runner.model.train_step(part, optim_wrapper=runner.optim_wrapper))
        outputs = {key: sum(log[key].detach() for log in logs) / len(logs) for key in logs[0]}
        overflowed, signal_number = _agreed(not math.isfinite(outputs["loss"]), self._stop.requested)
        if overflowed:
            self._survive_overflow(statistics)
        else:
            self._overflows = 0
        runner.call_hook("after_train_iter", batch_idx=index, data_batch=batch, outputs=outputs)
        self._iter += 1
        if signal_number:
            self._save_and_exit(index + 1, signal_number)


def _has_scaler(runner: Any) -> bool:
    scaler = getattr(runner.optim_wrapper, "loss_scaler", None)
    return scaler is not None and scaler.is_enabled()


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
