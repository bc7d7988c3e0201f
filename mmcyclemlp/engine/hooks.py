"""Hooks that keep weights whole: on loading under any runner, and on saving under ours."""

from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from mmengine.dist import broadcast, is_main_process
from mmengine.hooks import CheckpointHook, Hook
from mmengine.utils import apply_to
from torch import nn

from ..checkpoints import fit_weights, latest_checkpoint, mark_latest, read_checkpoint
from ..compat.runner_internals import file_to_load, is_fine_tuning

THRESHOLD_KEY = "display_threshold"


def hook_of[SomeHook: Hook](runner: Any, kind: type[SomeHook]) -> SomeHook | None:
    return next((hook for hook in runner.hooks if isinstance(hook, kind)), None)


def display_threshold(runner: Any) -> float | None:
    """The score with the best F1 in the latest validation or, in a test, the checkpoint's."""
    return getattr(runner, THRESHOLD_KEY, runner.cfg.get(THRESHOLD_KEY))  # A stock runner chooses none.


def bare_model(model: nn.Module) -> Any:
    """The model inside its DDP and test-time augmentation wrappers."""
    while hasattr(model, "module"):
        model = model.module  # type: ignore[assignment]
    return model


def is_finite(model: nn.Module) -> bool:
    """Whether the weights and the running statistics are free of infinities and NaNs."""
    statistics = [buffer for name, buffer in model.named_buffers() if ".running_" in name]
    return all(tensor.isfinite().all() for tensor in (*model.parameters(), *statistics))


class StrictLoadHook(Hook):
    """Makes ``load_from`` and a test checkpoint load completely or not at all, also in stock scripts."""

    priority = "HIGHEST"

    def before_run(self, runner: Any) -> None:
        # The stock runner unpickles without limits when it has to. Stop here if the file would need that.
        if (path := file_to_load(runner)) and not hasattr(runner, "checkpoint_source"):
            read_checkpoint(path)

    def after_load_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        source = getattr(runner, "checkpoint_source", file_to_load(runner)) or "the checkpoint"
        fine_tuning = is_fine_tuning(runner)
        checkpoint["state_dict"] = fit_weights(bare_model(runner.model), checkpoint, source, complete=not fine_tuning)
        if fine_tuning:  # `state_dict` holds the averaged weights already.
            checkpoint.pop("ema_state_dict", None)
        if isinstance(checkpoint.get("meta"), dict):  # mmengine would execute this text on resuming.
            checkpoint["meta"].pop("config", None)


class SharedStatisticsHook(Hook):
    """Validates with the first rank's BatchNorm statistics, which are the ones that a checkpoint holds."""

    def before_val(self, runner: Any) -> None:
        for layer in runner.model.modules():
            for buffer in layer.buffers(recurse=False) if getattr(layer, "track_running_stats", False) else []:
                broadcast(buffer)


class PlainDataHook(Hook):
    """Keeps checkpoints to tensors and plain data, which ``torch.load`` opens with its safe defaults."""

    def before_save_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        # The log buffers are Python objects, and only smooth the printed loss.
        info = apply_to(
            checkpoint["message_hub"]["runtime_info"], lambda value: isinstance(value, np.generic), np.generic.item
        )
        checkpoint["message_hub"] = {"log_scalars": {}, "runtime_info": info, "resumed_keys": dict.fromkeys(info, True)}


class SafeCheckpointHook(CheckpointHook):
    """Saves, then moves the pointer, then prunes. mmengine prunes first, so a crash can leave nothing."""

    saved_iter: int | None = None
    _saved_threshold: float | None = None
    _place_in_epoch: dict[str, int] | None = None

    def before_train(self, runner: Any) -> None:
        super().before_train(runner)
        self._first_iter, self._saved_threshold = runner.iter, display_threshold(runner)

    def after_train(self, runner: Any) -> None:
        # The last validation follows the last regular save, and an early stop may fall between two.
        saved_iter = self._first_iter if self.saved_iter is None else self.saved_iter
        if self.save_last and (saved_iter, self._saved_threshold) != (runner.iter, display_threshold(runner)):
            self.save_after_validation(runner)
        super().after_train(runner)

    def save_after_validation(self, runner: Any) -> None:
        meta = {"epoch": runner.epoch, "iter": runner.iter}
        if self.by_epoch and not runner.epoch:  # A loop of iterations ends no epoch.
            self.save(runner, Path(self.last_ckpt or f"interrupted_iter_{runner.iter}.pth").name, meta)
        else:
            self._save_checkpoint_with_step(runner, runner.epoch if self.by_epoch else runner.iter, meta)

    def after_train_iter(self, runner: Any, batch_idx: int, *args: Any, **kwargs: Any) -> None:
        self._place_in_epoch = {"batches_done": batch_idx + 1}  # So that a save by iteration resumes mid-epoch.
        super().after_train_iter(runner, batch_idx, *args, **kwargs)
        self._place_in_epoch = None

    def _save_checkpoint_with_step(self, runner: Any, step: int, meta: dict[str, Any]) -> None:
        expired = []
        if self.max_keep_ckpts > 0:
            steps = [*(old for old in self.keep_ckpt_ids if old != step), step]
            expired = [self.filename_tmpl.format(old) for old in steps[: -self.max_keep_ckpts]]
            self.keep_ckpt_ids.clear()
            self.keep_ckpt_ids.extend(steps)
            runner.message_hub.update_info("keep_ckpt_ids", list(self.keep_ckpt_ids))
        self.save(runner, self.filename_tmpl.format(step), meta)
        for name in expired if is_main_process() else []:
            Path(self.out_dir, name).unlink(missing_ok=True)

    def save(self, runner: Any, name: str, meta: dict[str, Any]) -> None:
        """Save a checkpoint that ``--resume`` will continue from."""
        previous = latest_checkpoint(runner.work_dir)
        self.last_ckpt = str(Path(self.out_dir, name))
        runner.message_hub.update_info("last_ckpt", self.last_ckpt)
        runner.save_checkpoint(
            self.out_dir,
            name,
            save_optimizer=self.save_optimizer,
            save_param_scheduler=self.save_param_scheduler,
            meta=meta | (self._place_in_epoch or {}),
            by_epoch=self.by_epoch,
            **self.args,
        )
        self.saved_iter, self._saved_threshold = meta["iter"], display_threshold(runner)
        if is_main_process():
            mark_latest(runner.work_dir, self.last_ckpt)
            if previous and previous != self.last_ckpt and Path(previous).name.startswith("interrupted_"):
                Path(previous).unlink(missing_ok=True)

    def _best_paths(self) -> set[str]:
        return {getattr(self, "best_ckpt_path", None), *getattr(self, "best_ckpt_path_dict", {}).values()} - {None}  # type: ignore[return-value]

    def _save_best_checkpoint(self, runner: Any, metrics: dict[str, Any]) -> None:
        before, backend = self._best_paths(), self.file_backend
        # Nothing seems to exist, so mmengine leaves the old best file alone until the new one is whole.
        with mock.patch.multiple(backend, isfile=lambda _: False, isdir=lambda _: False):
            super()._save_best_checkpoint(runner, metrics)
        for path in before - self._best_paths() if is_main_process() else []:
            Path(path).unlink(missing_ok=True)
