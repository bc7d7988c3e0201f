"""Build a model from a config, and load one from a checkpoint."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine import ConfigDict
from mmengine.logging import MMLogger
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS, DefaultScope
from torch import nn

from ..checkpoints import fit_weights
from ..compat.config import Config
from ..compat.devices import choose_device, mmengine_on
from ..config.files import ConfigSource
from ..config.settings import blaming_unknown_keys, task_of
from ..config.stored import known_data
from ..engine.optim import can_mix_precision
from ..heads.speed_up import prepare_heads
from ..system import keep_freed_memory
from .description import class_names, describe


def build_model(config: Config) -> Any:
    """The config's model with random weights. Nothing is downloaded."""
    model = ConfigDict(config.model.to_dict())
    if config.get("data_preprocessor"):
        model.setdefault("data_preprocessor", config.data_preprocessor.to_dict())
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


def load_checkpoint(
    config: ConfigSource | None,
    checkpoint: str | Path,
    device: str | None = None,
    cfg_options: Mapping[str, Any] | None = None,
    *,
    img_size: int | None = None,
    white_level: int | None = None,
    backbone_only: bool = False,
    amp: bool = False,
) -> nn.Module:
    """See ``load.load_model``."""
    chosen = choose_device(device)
    if chosen.type == "cpu":
        keep_freed_memory()
    found = describe(config, checkpoint, cfg_options, img_size, white_level)
    classes = class_names(found)
    model = build_model(found.config)
    loaded = nn.ModuleDict({"backbone": model.backbone}) if backbone_only else model
    loaded.load_state_dict(fit_weights(loaded, found.contents, found.source, complete=not backbone_only))
    model.cfg, model.task = found.config, task_of(found.config)
    model.dataset_meta = known_data(found.meta, found.stored) | {"classes": classes}
    with mmengine_on(chosen):
        model.uses_amp = amp and can_mix_precision()
    return prepare_heads(model, model.cfg.get("fast_heads", True)).to(chosen).eval()
