"""Make the learning-rate schedule and the EMA follow the run's length."""

import math
from typing import Any

from ..compat.config import Config, dicts_in
from ..config.files import length_in
from ..config.origins import Author, Length, fitted, is_yours, origin_of, written_by
from ..config.settings import lookup
from ..config.table import Setting, setting
from ..errors import InputError

_LONGEST_WARMUP = 0.1  # Of the run.
_EMA_HORIZONS = 15  # A run spans at least this many time constants, so the random start is forgotten.
_MOMENTS = ("begin", "end", "milestones")
_DURATIONS = ("T_max", "step_size", "periods", "total_steps", "cooldown")
_TIMES = (*_MOMENTS, *_DURATIONS, "warmup")
_FITTED = fitted("to the run's length")


def _written_for(config: Config, part: Any, key: str) -> Length | None:
    """The length that a value was chosen for. ``None`` if it must stay as it is."""
    origin, length = origin_of(part, key), length_in(config.train_cfg)
    if origin is None or length is None:
        return None
    if origin.author is Author.RECIPE:
        return length_in(config.get("recipe"))
    set_by = origin_of(config, f"train_cfg.{length.key}")
    return None if origin.length == length or (set_by and set_by.author is Author.STOCK) else origin.length


def _is_warmup(phase: Any) -> bool:
    rises = phase.get("start_factor", 1 / 3) < phase.get("end_factor", 1)
    is_ramp = any(kind in str(phase.type) for kind in ("Linear", "Quadratic"))
    return is_ramp and rises and "end" in phase and not phase.get("begin")


def _each(change: Any, value: Any) -> Any:
    return [change(item) for item in value] if isinstance(value, list | tuple) else change(value)


def _fit_phase(config: Config, phase: Any, warmup_end: int, updates: int | None) -> None:
    """``warmup_end`` is where a separate warm-up in this phase's unit ends, as written."""
    times = [key for key in _TIMES if key in phase]
    free = {key: length for key in times if (length := _written_for(config, phase, key))}
    run = length_in(config.train_cfg)
    if not free or run is None:
        return
    written, by_epoch = next(iter(free.values())), phase.get("by_epoch", True)
    epochs = run.value if run.key == "max_epochs" else None
    steps = epochs if by_epoch else updates  # The run's length, in the phase's unit.
    before = written.value if by_epoch == (written.key == "max_epochs") else None  # The written one.
    steps_per_unit = 1.0
    # Whole epochs are too coarse for a schedule that does not stretch by a whole number.
    is_coarse = by_epoch and before and (epochs is None or epochs % before)
    if is_coarse and updates and len(free) == len(times) and "Plateau" not in str(phase.type):
        steps, steps_per_unit = updates, updates / (epochs or written.value)
        phase.pop("convert_to_iter_based", None)
        with written_by(_FITTED):
            phase.update({"by_epoch": False} | ({"lag": 0} if "lag" in phase else {}))
    if steps is None:
        return
    factor = steps / before if before else 1.0
    longest = max(1 if phase.get("by_epoch", True) else 2, int(_LONGEST_WARMUP * steps))

    def warmup(length: int) -> int:
        return length if by_epoch and factor == 1 else min(round(length * steps_per_unit), longest)

    def moment(time: int) -> int:
        return warmup(time) if time <= warmup_end else max(warmup(warmup_end) + 1, round(time * factor))

    if before and warmup_end and before > warmup_end == phase.get("begin"):
        stretch = (steps - warmup(warmup_end)) / (before - warmup_end)
    else:
        stretch = factor
    changes = {
        **dict.fromkeys(_MOMENTS, moment),
        **dict.fromkeys(_DURATIONS, lambda time: max(min(time, 1), round(time * stretch))),
        "begin": lambda time: min(moment(time), steps - 1),
        "warmup": warmup,
    }
    with written_by(_FITTED):
        for key in free:
            if (value := _each(changes[key], phase[key])) != phase[key]:
                phase[key] = value


def _keep_below_rate(phase: Any, rate: float) -> None:
    for key in ("eta_min", "warmup_lr"):
        if str(phase.type).endswith("LR") and phase.get(key, 0) > rate / 10 and not is_yours(phase, key):
            with written_by(fitted("to the learning rate")):
                phase[key] = rate / 10


def _require_start_within_run(config: Config, phase: Any, updates: int | None) -> None:
    """mmengine ends a phase with the run unless it has an ``end``, and fails on one that would end before it begins."""
    run, by_epoch = length_in(config.train_cfg), phase.get("by_epoch", True)
    steps = (run.value if run and run.key == "max_epochs" else None) if by_epoch else updates
    if steps and "end" not in phase and phase.get("begin", 0) >= steps:
        raise InputError(
            f"{config.filename}: {_describe(phase)} begins after the run, which has {steps}. Change param_scheduler."
        )


def _describe(phase: Any) -> str:
    times = ", ".join(f"{key} {phase[key]}" for key in _TIMES if phase.get(key))
    unit = "epochs" if phase.get("by_epoch", True) else "updates"
    return str(phase.type).rpartition(".")[2] + (f" ({times} {unit})" if times else "")


def fit_schedule(config: Config, updates: int | None) -> list[Setting]:
    """Stretch a schedule that was written for another length, and keep warm-up and EMA short beside the run."""
    phases = [phase for phase in dicts_in(config.get("param_scheduler")) if "type" in phase]
    warmup_ends = {phase.get("by_epoch", True): phase["end"] for phase in phases if _is_warmup(phase)}
    rate_origin = origin_of(config, "optim_wrapper.optimizer.lr")
    rows: list[Setting] = []
    for phase in phases:
        _fit_phase(config, phase, warmup_ends.get(phase.get("by_epoch", True), 0), updates)
        _require_start_within_run(config, phase, updates)
        if rate_origin and rate_origin.author not in (Author.RECIPE, Author.STOCK):
            _keep_below_rate(phase, lookup(config, "optim_wrapper.optimizer.lr"))
        rows.append(setting("" if rows else "schedule", _describe(phase), [origin_of(phase, key) for key in phase]))
    for hook in config.get("custom_hooks") or []:
        origin = origin_of(hook, "momentum")
        if hook.get("type") == "EMAHook" and origin:
            if updates and origin.author is Author.RECIPE and hook.momentum < _EMA_HORIZONS / updates:
                with written_by(_FITTED):
                    hook.momentum = min(0.5, _EMA_HORIZONS / updates)
            rows.append(setting("EMA momentum", f"{hook.momentum:.3g}", [origin_of(hook, "momentum")]))
    return rows


def updates_per_epoch(config: Config, images: int, processes: int, total_batch: int) -> int:
    """How many updates see each of ``images`` once."""
    whole = math.floor if config.train_dataloader.get("drop_last") else math.ceil
    return max(1, whole(math.ceil(images / processes) * processes / total_batch))
