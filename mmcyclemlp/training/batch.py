"""Fit the global batch to the processes and the data, and the learning rate to the batch."""

import math
from typing import NamedTuple

from ..compat.config import Config, dicts_in
from ..config.origins import Author, Origin, fitted, is_yours, origin_of, written_by
from ..config.settings import lookup, task_of
from ..config.table import Setting, setting
from ..errors import InputError

MIN_UPDATES_PER_EPOCH = 50
_SMALLEST_ON_LITTLE_DATA = {"cls": 8, "det": 2, "seg": 2}  # For each process.


class Batch(NamedTuple):
    """One update: each of ``processes`` runs ``images`` at a time, ``passes`` times."""

    processes: int
    images: int
    passes: int

    @property
    def total(self) -> int:
        return self.processes * self.images * self.passes


def _unshared_norms(config: Config, shares_statistics: bool) -> list[dict]:
    """The parts whose BatchNorm sees one process's images alone."""
    kinds = ("BN",) if shares_statistics else ("BN", "SyncBN")
    parts = dicts_in(config.model)
    return [part for part in parts if lookup(part, "norm_cfg.type") in kinds and not part.get("norm_eval")]


def _pooling_head(config: Config, shares_statistics: bool) -> dict | None:
    return next((p for p in _unshared_norms(config, shares_statistics) if 1 in p.get("pool_scales", ())), None)


def _nearest(target: int, processes: int, sizes: range) -> Batch:
    """Of the batches nearest to ``target``, the one with the fewest passes."""
    shares = ((size, target / (processes * size)) for size in sizes)
    options = [Batch(processes, size, max(1, whole(n))) for size, n in shares for whole in (math.floor, math.ceil)]
    return min(options, key=lambda batch: (abs(batch.total - target), batch.passes, batch.total))


def _choose(config: Config, processes: int, images: int | None, shares_statistics: bool) -> tuple[Batch, Origin | None]:
    """The batch, and who decided its total."""
    largest, size_origin = (
        config.train_dataloader.get("batch_size", 1),
        origin_of(config, "train_dataloader.batch_size"),
    )
    target, origin = config.get("global_batch_size"), origin_of(config, "global_batch_size")
    is_recipes = origin is not None and origin.author is Author.RECIPE
    if target is None or "accumulative_counts" in config.optim_wrapper or lookup(config, "auto_scale_lr.enable"):
        passes = config.optim_wrapper.get("accumulative_counts", 1)
        if target is None or is_recipes:
            own = origin_of(config, "optim_wrapper.accumulative_counts")
            return Batch(processes, largest, passes), own or size_origin
        batch = Batch(processes, max(1, round(target / (processes * passes))), passes)
    else:
        needs_company = _unshared_norms(config, shares_statistics) or lookup(config, "model.train_cfg.augments")
        smallest = 2 if _pooling_head(config, shares_statistics) or (is_recipes and needs_company) else 1
        if is_recipes and is_yours(config, "train_dataloader.batch_size"):
            smallest = largest
        sizes = range(min(smallest, largest), largest + 1)
        if is_recipes and images is not None and images // MIN_UPDATES_PER_EPOCH < target:
            fewest = min(_SMALLEST_ON_LITTLE_DATA[task_of(config)], max(2, images // processes))
            share = max(fewest, math.ceil(images // MIN_UPDATES_PER_EPOCH / processes))
            passes = math.ceil(share / largest)
            batch = _nearest(processes * passes * round(share / passes), processes, sizes)
            if batch.total < target:
                return batch, fitted(f"only {images} images; the recipe has {target}")
        batch = _nearest(target, processes, sizes)
    return batch, origin if batch.total == target else fitted(f"the nearest to {target} that the processes allow")


def _follow_batch(config: Config, total: int) -> None:
    tuned_for, origin = lookup(config, "auto_scale_lr.base_batch_size"), origin_of(config, "optim_wrapper.optimizer.lr")
    if origin is None or origin.author not in (Author.RECIPE, Author.STOCK) or tuned_for in (None, total):
        return
    if "global_batch_size" not in config or lookup(config, "auto_scale_lr.enable"):
        return  # A stock config runs as written until a batch is asked for, and mmengine does its own scaling.
    optimizer = config.optim_wrapper.optimizer
    is_linear = optimizer.type == "SGD"
    rule = f"{total}/{tuned_for}" if is_linear else f"sqrt({total}/{tuned_for})"
    with written_by(fitted(f"{optimizer.lr:g} x {rule}, for the batch")):
        optimizer.lr *= (total / tuned_for) ** (1 if is_linear else 0.5)


def fit_batch(config: Config, processes: int, images: int | None, on_gpus: bool) -> tuple[Batch, list[Setting]]:
    """Reach ``global_batch_size`` by accumulation. A recipe's own is capped on a small data set."""
    shares_statistics = on_gpus and processes > 1
    batch, origin = _choose(config, processes, images, shares_statistics)
    if batch.images == 1 and (head := _pooling_head(config, shares_statistics)):
        raise InputError(
            f"{head['type']} normalises a 1x1 pooled map over the batch, so it cannot train on one image. "
            "Set train_dataloader.batch_size=2, or give the head norm_cfg=dict(type='GN', num_groups=32)."
        )
    _follow_batch(config, batch.total)
    config.train_dataloader.batch_size = batch.images
    config.pop("micro_batches", None)
    if "global_batch_size" in config:
        config.global_batch_size = batch.total
        if "accumulative_counts" not in config.optim_wrapper:
            config.micro_batches = batch.passes
    text = "{} ({} processes x {} images x {} accumulated)".format(batch.total, *batch)
    rows = [setting("global batch", text, [origin])]
    if rate := lookup(config, "optim_wrapper.optimizer.lr"):
        origin = origin_of(config, "optim_wrapper.optimizer.lr")
        if lookup(config, "auto_scale_lr.enable"):
            rate, origin = rate * batch.total / config.auto_scale_lr.base_batch_size, fitted("auto_scale_lr")
        rows.append(setting("learning rate", f"{rate:.3g}", [origin]))
    return batch, rows
