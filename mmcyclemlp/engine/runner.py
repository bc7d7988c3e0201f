"""mmengine's Runner, on CPUs too, with safe loading, saving and resuming."""

import copy
import functools
import os
from datetime import timedelta
from pathlib import Path
from typing import Any

import mmengine.runner
import torch
from mmengine.device import get_device
from mmengine.dist import is_distributed, master_only
from mmengine.hooks import Hook
from mmengine.model import MMDistributedDataParallel, revert_sync_batchnorm
from torch import nn
from torch.utils.data import DataLoader

from ..checkpoints import FORMAT_KEY, FORMAT_VERSION, latest_checkpoint, read_checkpoint
from ..compat.config import dicts_in
from ..compat.runner_internals import accumulated_passes
from ..config.settings import lookup
from ..data.transforms import with_our_loader
from ..errors import InputError
from ..heads.speed_up import prepare_heads
from ..ops import routes_in
from ..system import cores, keep_freed_memory, replacing
from .batches import start_worker
from .best import BestHook
from .curves import CurvesHook
from .hooks import (
    THRESHOLD_KEY,
    PlainDataHook,
    SafeCheckpointHook,
    SharedStatisticsHook,
    StrictLoadHook,
    bare_model,
    is_finite,
)
from .loops import EpochLoop, IterLoop
from .optim import replay_schedule
from .progress import ProgressHook, is_for_the_screen
from .report import ReportHook

_LOOPS = {"EpochBasedTrainLoop": EpochLoop, True: EpochLoop, "IterBasedTrainLoop": IterLoop, False: IterLoop}


def _metainfo(dataset: Any) -> dict[str, Any]:
    return getattr(dataset, "metainfo", None) or {}


class _LastMetrics(Hook):
    priority = "HIGHEST"

    def after_train(self, runner: Any) -> None:
        if runner.last_metrics is None and runner.val_loop is not None:  # Resumed after the last update.
            runner.val_loop.run()

    def after_val_epoch(self, runner: Any, metrics: dict[str, Any] | None = None) -> None:
        runner.last_metrics = metrics


class Runner(mmengine.runner.Runner):
    """Takes stock configs, and swaps in our loops, checkpoint hook and image loader as it builds them."""

    _has_loaded: bool
    _resume: bool

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.checkpoint_source: str | None = None
        self.resumed_meta: dict[str, Any] = {}
        self.last_metrics: dict[str, Any] | None = None
        super().__init__(*args, **kwargs)
        self.display_threshold: float | None = self.cfg.get(THRESHOLD_KEY)
        self._progress = ProgressHook()
        is_reporting = self.cfg.get("report", True)
        hooks = [_LastMetrics(), ReportHook(is_reporting), PlainDataHook(), SharedStatisticsHook(), BestHook()]
        for hook in (*hooks, self._progress, *[CurvesHook()] * bool(is_reporting)):
            self.register_hook(hook)
        for (name, reason), count in routes_in(self.model).items():
            self.logger.info(f"{count} halves of blocks take the {name} route: {reason}")
        if get_device() == "cpu":
            keep_freed_memory()

    def train(self) -> nn.Module:
        with self._progress.on_screen(self.logger):
            return super().train()

    def test(self) -> dict:
        with self._progress.on_screen(self.logger):
            return super().test()

    def setup_env(self, env_cfg: dict[str, Any]) -> None:
        # mmengine would select a CUDA device even for gloo.
        if self.distributed and not is_distributed() and get_device() == "cpu":
            seconds = env_cfg.get("dist_cfg", {}).get("timeout")
            torch.distributed.init_process_group("gloo", timeout=seconds and timedelta(seconds=seconds))
        super().setup_env(env_cfg)

    def build_logger(self, *args: Any, **kwargs: Any) -> Any:
        logger = super().build_logger(*args, **kwargs)
        logger.handlers[0].addFilter(is_for_the_screen)
        return logger

    def build_visualizer(self, visualizer: Any = None) -> Any:
        # Visualisers are global by name, so a second run in a process would write into the first one's folder.
        is_settings = isinstance(visualizer, dict)
        return super().build_visualizer({**visualizer, "name": self.log_dir} if is_settings else visualizer)

    def build_model(self, model: Any) -> nn.Module:
        # Stock visualisers, test-time augmentation and other metrics need the full outputs.
        evaluators = [self.cfg.get("val_evaluator"), self.cfg.get("test_evaluator")]
        plain = all(str(metric.get("type")).endswith(("CocoMetric", "IoUMetric")) for metric in dicts_in(evaluators))
        draws = any(hook.get("draw") for hook in dicts_in(self.cfg.get("default_hooks")))
        built = super().build_model(model)
        is_fast, is_lean = self.cfg.get("fast_heads", True), plain and not draws and bare_model(built) is built
        # Not yet: initialisers pick layers by their class's name, and would pass over our subclasses.
        self._prepare_heads_once = functools.cache(lambda: prepare_heads(built, is_fast, is_lean))
        return built

    def wrap_model(self, model_wrapper_cfg: dict | None, model: nn.Module) -> nn.Module:
        if not self.distributed or get_device() != "cpu" or model_wrapper_cfg is not None:
            return super().wrap_model(model_wrapper_cfg, model)
        if any(isinstance(module, nn.SyncBatchNorm) for module in model.modules()):
            self.logger.info("SyncBN needs GPUs, so it becomes BatchNorm with statistics for each process")
            model = revert_sync_batchnorm(model)
        unused = self.cfg.get("find_unused_parameters", False)
        return MMDistributedDataParallel(module=model, broadcast_buffers=False, find_unused_parameters=unused)

    def build_dataloader(self, dataloader: Any, *args: Any, **kwargs: Any) -> DataLoader:
        if not isinstance(dataloader, dict):
            return dataloader
        config = with_our_loader(dataloader, self.cfg.get("image_white_level"))
        if dataloader is self._train_dataloader:
            config["batch_size"] = config.get("batch_size", 1) * self.cfg.get("micro_batches", 1)
        if get_device() == "cpu":  # More workers than cores only take time from the model.
            share = cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
            config |= {"num_workers": min(config.get("num_workers", 0), max(1, share // 2)), "pin_memory": False}
        if not config.get("num_workers"):
            config["persistent_workers"] = False
        loader = super().build_dataloader(config, *args, **kwargs)
        loader.worker_init_fn = functools.partial(start_worker, loader.worker_init_fn)
        return loader

    def build_train_loop(self, loop: Any) -> Any:
        kind = _LOOPS.get(loop.get("type", loop.get("by_epoch"))) if isinstance(loop, dict) else None
        if kind is None:
            return super().build_train_loop(loop)
        settings = {key: value for key, value in loop.items() if key not in ("type", "by_epoch", "_scope_")}
        return kind(runner=self, dataloader=self._train_dataloader, **settings)

    def build_evaluator(self, evaluator: Any) -> Any:
        built = super().build_evaluator(evaluator)
        for metric in getattr(built, "metrics", []):
            # "gpu" means through the process group. The default is a folder that all machines would have to share.
            if metric.collect_dir is None:
                metric.collect_device = "gpu"
        return built

    def build_optim_wrapper(self, optim_wrapper: Any) -> Any:
        if isinstance(optim_wrapper, dict) and self.cfg.get("micro_batches", 1) > 1:
            optim_wrapper = {**optim_wrapper, "accumulative_counts": self.cfg.micro_batches}
        return super().build_optim_wrapper(optim_wrapper)

    def scale_lr(self, optim_wrapper: Any, auto_scale_lr: dict | None = None) -> None:
        if auto_scale_lr and auto_scale_lr.get("enable"):  # mmengine forgets that accumulation enlarges the batch.
            counts = accumulated_passes(optim_wrapper)
            super().scale_lr(
                optim_wrapper, {**auto_scale_lr, "base_batch_size": auto_scale_lr["base_batch_size"] / counts}
            )

    def register_default_hooks(self, hooks: dict | None = None) -> None:
        hooks = {
            "checkpoint": {"type": "CheckpointHook", "interval": 1},
            **(hooks or {}),
            "strict_load": StrictLoadHook(),
        }
        saver = hooks["checkpoint"]
        if isinstance(saver, dict) and saver["type"] == "CheckpointHook" and "://" not in (saver.get("out_dir") or ""):
            hooks["checkpoint"] = {**saver, "type": SafeCheckpointHook}
        super().register_default_hooks(hooks)

    def _resume_source(self) -> str | None:
        return (self.cfg.get("resume_from") or latest_checkpoint(self.work_dir)) if self._resume else None

    def _init_model_weights(self) -> None:
        if self._load_from or self._resume_source():  # The backbone comes whole from there: download nothing.
            bare_model(self.model).backbone.init_cfg = None
        super()._init_model_weights()

    def load_or_resume(self) -> None:
        self._prepare_heads_once()  # Every kind of run comes here, after any initialisation.
        if self._has_loaded:
            return
        if source := self._resume_source():
            self.resume(source)
            return
        if self._resume:
            self.logger.info(f"{self.work_dir} has no checkpoint to resume from, so this run starts anew")
            self._resume = False
        super().load_or_resume()

    def _require_same_data(self, filename: str, meta: dict[str, Any]) -> None:
        """For data sets of any type. Those that our readers check are compared by their images' names before."""
        dataset = self.train_dataloader.dataset
        classes = [list(info.get("classes") or ()) for info in (meta.get("dataset_meta") or {}, _metainfo(dataset))]
        if meta.get("training_images", len(dataset)) != len(dataset) or (all(classes) and classes[0] != classes[1]):
            raise InputError(f"{filename} was trained on other images or classes than these, so it cannot be resumed")
        meta["dataset_meta"] = _metainfo(dataset)  # mmengine would warn of differences that do not matter.

    def load_checkpoint(self, filename: str, *args: Any, **kwargs: Any) -> dict[str, Any]:
        checkpoint = read_checkpoint(filename)
        self.checkpoint_source = filename
        if self._resume:
            if not {"meta", "message_hub", "optimizer"} <= checkpoint.keys():
                raise InputError(
                    f"{filename}: it holds weights but no training state. Start from it with --pretrained."
                )
            self.resumed_meta = dict(checkpoint["meta"])
            self.display_threshold = lookup(checkpoint, f"meta.dataset_meta.{THRESHOLD_KEY}")
            # A loss scale is of no use to a run that has moved from a GPU to a CPU.
            if not hasattr(self.optim_wrapper, "loss_scaler"):
                checkpoint["optimizer"].pop("loss_scaler", None)
            self._require_same_data(filename, checkpoint["meta"])
            old_length = checkpoint["message_hub"]["runtime_info"].get("max_iters", self.max_iters)
            if old_length != self.max_iters or self.cfg.get("replay_schedule"):
                self.logger.info("The run's length or rates have changed, so it continues on the new schedule")
                replay_schedule(self, checkpoint)
        self.call_hook("after_load_checkpoint", checkpoint=checkpoint)
        bare_model(self.model).load_state_dict(checkpoint["state_dict"])
        self._has_loaded = True
        return checkpoint

    @master_only
    def save_checkpoint(self, out_dir: str, filename: str, *args: Any, **kwargs: Any) -> None:
        if not is_finite(self.model):
            raise InputError(
                f"The weights are no longer finite, so {filename} was not saved and training has stopped. "
                f"Last good checkpoint: {latest_checkpoint(self.work_dir)}"
            )
        facts = {FORMAT_KEY: FORMAT_VERSION, "training_images": len(self.train_dataloader.dataset)}
        kwargs["meta"] = (kwargs.get("meta") or {}) | facts
        if "://" in out_dir:
            super().save_checkpoint(out_dir, filename, *args, **kwargs)
            return
        with replacing(Path(out_dir, filename)) as partial:
            super().save_checkpoint(out_dir, partial.name, *args, **kwargs)

    @master_only
    def dump_config(self) -> None:
        """Save a config that repeats this run. A test's goes with its log, to leave the training run's alone."""
        config = copy.deepcopy(self.cfg)
        config.merge_from_dict({"randomness.seed": self.seed, "resume": False, "launcher": "none"})
        for key in ("resume_from", "replay_schedule"):
            config.pop(key, None)
        if "test_pipeline" in config and config.get("test_dataloader"):  # mmseg's inference_model reads this copy.
            config.test_pipeline = config.test_dataloader.dataset.get("pipeline", config.test_pipeline)
        folder = self.log_dir if self._train_loop is None else self.work_dir
        path = Path(folder, Path(self.cfg.filename or "config").with_suffix(".py").name)
        if path.exists() and path.samefile(self.cfg.filename or self.log_dir):  # Never write over the user's own file.
            path = Path(self.log_dir, path.name)
        with replacing(path) as partial:
            partial.write_text(config.pretty_text, encoding="utf-8")

    def _maybe_compile(self, target: str) -> None:
        """Compile the backbone alone: the heads' data-dependent code breaks a whole-step graph."""
        if options := self.cfg.get("compile"):
            bare_model(self.model).backbone.compile(**(options if isinstance(options, dict) else {}))
