"""Fit a recipe to the processes, the data and the length of the run. The user's own settings stay."""

import math
from collections.abc import Callable

import torch
from mmengine.logging import print_log

from ..compat.config import Config, dicts_in, load_config
from ..errors import InputError
from .settings import lookup, task_of

IsExplicit = Callable[[str], bool]
MIN_UPDATES_PER_EPOCH = 50
_SMALLEST_BATCH = {"cls": 8, "det": 2, "seg": 2}  # For each process: Mixup and BatchNorm need company.
_MAX_WARMUP_SHARE = 0.1
_EMA_HORIZONS = 16  # A run spans at least this many time constants, so the random start is forgotten.


def fit_batch(config: Config, world_size: int, images: int | None, is_explicit: IsExplicit) -> None:
    """Keep ``global_batch_size`` by accumulation, but cap it on a small data set."""
    recipe = config.get("global_batch_size")
    loader = config.train_dataloader
    config.pop("micro_batches", None)
    if recipe is None or "accumulative_counts" in config.optim_wrapper or lookup(config, "auto_scale_lr.enable"):
        counts = config.optim_wrapper.get("accumulative_counts", 1)
        print_log(
            f"Global batch {world_size * loader.batch_size * counts}, as configured (recipe: {recipe})", "current"
        )
        return
    target = recipe
    if images is not None and not is_explicit("global_batch_size"):
        target = min(recipe, max(1, images // MIN_UPDATES_PER_EPOCH))
    if not is_explicit("train_dataloader.batch_size"):
        smallest = min(_SMALLEST_BATCH[task_of(config)], max(2, (images or recipe) // world_size))
        share = math.ceil(target / world_size)
        loader.batch_size = min(loader.batch_size, max(smallest, round(share / math.ceil(share / loader.batch_size))))
    config.micro_batches = max(1, round(target / (world_size * loader.batch_size)))
    total = world_size * loader.batch_size * config.micro_batches
    line = (
        f"Global batch {total} = {world_size} processes x {loader.batch_size} images x {config.micro_batches} "
        "accumulated"
    )
    if total < recipe and target < recipe:
        config.global_batch_size = total
        line += f", less than the recipe's {recipe} because there are only {images} images"
        if not is_explicit("optim_wrapper.optimizer.lr"):
            optimizer = config.optim_wrapper.optimizer
            optimizer.lr *= (total / recipe) ** (1 if optimizer.type == "SGD" else 0.5)
            line += f"; learning rate scaled to {optimizer.lr:.3g}"
    else:
        line += ", as in the recipe" if total == recipe else f"; the recipe has {recipe}"
    print_log(line, "current")


def _length(config: Config) -> int:
    return config.train_cfg.get("max_epochs") or config.train_cfg.max_iters


def fit_schedule(
    config: Config, recipe: Config | None, world_size: int, images: int | None, is_explicit: IsExplicit
) -> None:
    """Stretch the recipe's schedule over this run, and keep warm-up and EMA short beside it."""
    if recipe is None:
        print_log("This config inherits no shipped one, so its batch and schedule stay as written", "current")
        return
    ratio, updates = _length(config) / _length(recipe), config.train_cfg.get("max_iters")
    if updates is None and images is not None:
        per_epoch = max(1, images // (world_size * config.train_dataloader.batch_size * config.get("micro_batches", 1)))
        updates = per_epoch * config.train_cfg.max_epochs
    longest_warmup = math.inf if updates is None else max(2, int(_MAX_WARMUP_SHARE * updates))
    before = load_config(config)
    if not is_explicit("param_scheduler"):
        for phase in config.param_scheduler:
            if "milestones" in phase:
                phase.update(end=_length(config), milestones=[max(1, round(ratio * step)) for step in phase.milestones])
            elif phase.type == "LinearLR":
                phase.end = min(phase.end, longest_warmup)
            elif phase.get("begin") and not phase.get("by_epoch", True):
                phase.begin = min(phase.begin, longest_warmup, _length(config) - 1)
            elif "warmup" in phase and ratio < 1:
                # Too few epochs to step once an epoch: keep the shares, and step each iteration.
                steps = (updates or _length(config)) / _length(recipe)
                phase.update(by_epoch=updates is None, lag=0, warmup=round(phase.warmup * steps))
                phase.cooldown = round(phase.get("cooldown", 0) * steps)
                phase.eta_min = min(phase.eta_min, config.optim_wrapper.optimizer.lr / 10)
    if updates is not None and not is_explicit("custom_hooks"):
        for hook in config.get("custom_hooks") or []:
            if hook.type == "EMAHook":
                hook.momentum = min(0.5, max(hook.momentum, _EMA_HORIZONS / updates))
    if changed := [key for key in ("param_scheduler", "custom_hooks") if config.get(key) != before.get(key)]:
        print_log("Fitted to this run's length: " + "; ".join(f"{key} = {config[key]}" for key in changed), "current")


def check_batch_sizes(config: Config, world_size: int) -> None:
    """Refuse batch sizes that would crash a head or change the scores."""
    if config.get("train_dataloader") and config.train_dataloader.get("batch_size", 1) == 1:
        for head in dicts_in(config.model):
            norm = lookup(head, "norm_cfg.type")
            synchronised = norm == "SyncBN" and world_size > 1 and torch.cuda.device_count() > 0
            if 1 in head.get("pool_scales", ()) and norm in ("BN", "SyncBN") and not synchronised:
                raise InputError(
                    f"{head['type']} normalises a 1x1 pooled map over the batch, so it cannot train on one image. "
                    "Set train_dataloader.batch_size=2, or give the head norm_cfg=dict(type='GN', num_groups=32)."
                )
    for name in ("val_dataloader", "test_dataloader"):
        if task_of(config) != "cls" and (lookup(config, f"{name}.batch_size") or 1) > 1:
            raise InputError(
                f"{name}.batch_size must be 1. Images of different sizes would be padded to one, and CycleMLP's "
                "gates average over the padding, so scores would depend on the batch. Use more processes instead."
            )
