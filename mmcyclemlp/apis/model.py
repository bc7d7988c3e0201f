"""Build a model from a config, and load one from a checkpoint."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from mmengine.device import get_device
from mmengine.logging import MMLogger
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS, DefaultScope
from torch import nn

from ..checkpoints import fit_weights, read_checkpoint
from ..compat.config import Config, load_config
from ..compat.imports import import_datasets
from ..engine.streamline import streamline
from ..errors import InputError
from ..system import keep_freed_memory
from .settings import ConfigSource, blaming_unknown_keys, class_count, configure, lookup, resize_heads, task_of
from .stored import adopt_stored_settings, stored_config


def build_model(config: Config) -> Any:
    """The config's model with random weights. Nothing is downloaded."""
    model = load_config(config).model
    if config.get("data_preprocessor"):
        model.setdefault("data_preprocessor", config.data_preprocessor)
    with DefaultScope.overwrite_default_scope(config.default_scope), blaming_unknown_keys(config):
        return revert_sync_batchnorm(MODELS.build(model))


def initialise(module: Any) -> None:
    """``init_weights``, without the log line that it prints for every parameter outside a run."""
    handler = MMLogger.get_current_instance().handlers[0]
    level = handler.level
    handler.setLevel("WARNING")
    try:
        module.init_weights()
    finally:
        handler.setLevel(level)


def _configured_classes(config: Config) -> list[str]:
    """The names that the config's own data set gives, or numbers if they do not fit its heads."""
    from mmengine.registry import DATASETS

    dataset, count = lookup(config, "test_dataloader.dataset") or {}, class_count(config) or 0
    names = lookup(dataset, "metainfo.classes")
    if names is None and "type" in dataset:
        with DATASETS.switch_scope_and_registry(config.default_scope) as registry:
            names = getattr(registry.get(dataset["type"]), "METAINFO", {}).get("classes")
    return list(names) if names and len(names) == count else [str(label) for label in range(count)]


def load_model(
    config: ConfigSource | None,
    checkpoint: str | Path,
    device: str | None = None,
    cfg_options: Mapping[str, Any] | None = None,
) -> nn.Module:
    """A model ready for ``predict``, with ``cfg`` and ``dataset_meta`` as OpenMMLab's own have.

    Args:
        config: A config's path or name. ``None`` takes the one in the checkpoint, which ours have.
        checkpoint: A path or a URL. Every tensor of the model must be in it.
        device: By default, a GPU if there is one.
        cfg_options: Overrides, such as ``{"model.test_cfg.score_thr": 0.2}``.
    """
    device = device or get_device()
    try:
        torch.empty(0, device=device)
    except (AssertionError, ImportError, RuntimeError) as error:
        raise InputError(f"The device {device!r} cannot be used: {str(error).splitlines()[0][:200]}") from error
    if torch.device(device).type == "cpu":
        keep_freed_memory()
    contents = read_checkpoint(checkpoint)
    cfg = configure(stored_config(contents, str(checkpoint)) if config is None else config, cfg_options)
    import_datasets(cfg.default_scope)
    meta = adopt_stored_settings(cfg, contents)
    meta["classes"] = list(meta.get("classes") or _configured_classes(cfg))
    resize_heads(cfg, len(meta["classes"]))
    model = build_model(cfg)
    model.load_state_dict(fit_weights(model, contents, str(checkpoint), complete=True))
    model.cfg, model.dataset_meta, model.task = cfg, meta, task_of(cfg)
    return streamline(model, lean_outputs=True).to(device).eval()
