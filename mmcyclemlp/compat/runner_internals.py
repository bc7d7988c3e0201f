"""What hooks need to know of mmengine's runner, which keeps it private."""

from typing import Any

from mmengine.runner import BaseLoop


def file_to_load(runner: Any) -> str | None:
    return runner._load_from


def is_fine_tuning(runner: Any) -> bool:
    return isinstance(runner._train_loop, BaseLoop) and not runner._resume


def accumulated_passes(optim_wrapper: Any) -> int:
    return getattr(optim_wrapper, "_accumulative_counts", 1)
