"""Apply ``--cfg-options``, and refuse settings that nothing would read."""

import ast
import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..compat.config import Config
from ..errors import InputError
from .files import ConfigSource, is_stock, load_config, statements
from .origins import CFG_OPTIONS, is_yours, written_by
from .settings import lookup, task_of

# The top-level keys that mmengine's runner or our commands read. Others only help a file to build these.
_READ_KEYS = frozenset(
    [f"{loop}_{part}" for loop in ("train", "val", "test") for part in ("dataloader", "cfg")]
    + """
    activation_checkpointing auto_scale_lr compile custom_hooks custom_imports data_preprocessor default_hooks
    default_scope efficient_conv_bn_eval env_cfg experiment_name fast_heads find_unused_parameters
    global_batch_size image_white_level load_from log_level log_processor model model_wrapper_cfg optim_wrapper
    param_scheduler randomness report resume resume_from runner_type sync_bn test_evaluator tf32 tta_model
    tta_pipeline val_evaluator visualizer work_dir
    """.split()  # noqa: SIM905
)
_FLAGS = {
    **dict.fromkeys(("epochs", "epoch", "max_epochs", "num_epochs", "total_epochs"), "--epochs"),
    **dict.fromkeys(("batch_size", "batch", "samples_per_gpu"), "--batch-size"),
    **dict.fromkeys(("lr", "learning_rate", "base_lr"), "--lr"),
    **dict.fromkeys(("img_size", "image_size", "imgsz", "img_scale", "crop_size"), "--img-size"),
    "max_iters": "train_cfg.max_iters",
}
# A file may keep these for its own use, but on the command line they come too late.
_OTHER_WAYS = {
    **{name: f"--{name.replace('_', '-')}" for name in ("device", "amp", "data_root", "classes", "pretrained")},
    **{f"{loop}_pipeline": f"--img-size or {loop}_dataloader.dataset.pipeline" for loop in ("train", "test")},
    "weights": "--pretrained",
    "num_classes": "--classes",
    "seed": "randomness.seed",
    "micro_batches": "--batch-size",
}


def _refuse_unread_override(config: Config, key: str) -> None:
    name = key.partition(".")[0]
    instead = (_FLAGS | _OTHER_WAYS).get(name)
    may_be_read_by_users_code = name in config and "custom_imports" in config and instead is None
    if name in _READ_KEYS or may_be_read_by_users_code:
        return
    instead = instead or next(iter(difflib.get_close_matches(name, _READ_KEYS, 1)), None)
    raise InputError(f"--cfg-options {key}: nothing reads {name!r}." + (f" Use {instead}." if instead else ""))


def refuse_unread_lines(config: Config) -> None:
    """Refuse a line such as ``epochs = 3`` in a config that inherits another: it would change nothing."""
    path = Path(config.filename or "")
    body = statements(path) if path.is_file() and not is_stock(path) else []
    names = [node for statement in body for node in ast.walk(statement) if isinstance(node, ast.Name)]
    assigned = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    unread = assigned - {name.id for name in names if isinstance(name.ctx, ast.Load)}
    if "_base_" in assigned and "custom_imports" not in config and (found := sorted(unread & _FLAGS.keys())):
        raise InputError(f"{path}: nothing reads {found[0]!r}. Delete that line, and use {_FLAGS[found[0]]}.")


def configure(source: ConfigSource, overrides: Mapping[str, Any] | None = None) -> Config:
    """Load a config and apply ``--cfg-options``."""
    config = load_config(source)
    for key in overrides or {}:
        _refuse_unread_override(config, key)
    try:
        with written_by(CFG_OPTIONS):
            config.merge_from_dict(dict(overrides or {}))
    except (AttributeError, IndexError, KeyError, TypeError) as error:
        raise InputError(f"--cfg-options does not fit {config.filename}: {error}") from error
    task_of(config)
    if lookup(config, "train_cfg.max_epochs") and lookup(config, "train_cfg.max_iters"):
        own = "max_iters" if is_yours(config, "train_cfg.max_epochs") else "max_epochs"
        raise InputError(
            f"{config.filename}: train_cfg takes max_epochs or max_iters, not both. Set train_cfg.{own}, or --epochs."
        )
    return config
