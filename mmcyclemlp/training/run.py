"""Train: resolve the config and check its inputs once, then run it on one process or many."""

import contextlib
import copy
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..checkpoints import latest_checkpoint, local_file, split_init_cfg, starting_from
from ..compat.config import Config
from ..compat.devices import choose_device
from ..compat.imports import quiet_coco_loading
from ..config.files import ConfigSource, load_config
from ..config.overrides import configure, refuse_unread_lines
from ..config.settings import lookup
from ..config.sizes import align_test_pipelines, pipeline_of
from ..config.swap import swap_backbone
from ..config.table import show_settings
from ..data.splits import DataOptions, Request
from ..errors import InputError
from ..paths import absolute
from .datasets import attach_data
from .execute import save_outputs
from .launch import Processes, launch, world_size
from .provenance import data_record
from .resuming import EarlierRun, replaced_values
from .settings import Flags, apply_flags, device_setting, fit_run, match_normalisation_to_weights
from .work_dir import choose_work_dir, claimed, set_aside


def _choose_start(config: Config, pretrained: str | Path | None, resume: bool | str | Path) -> str | None:
    """Settle where the weights come from. Returns the checkpoint to resume from, if there is one."""
    if pretrained is not None:
        config.model.backbone.init_cfg = starting_from(pretrained)
        if config.get("load_from"):
            raise InputError(f"Give --pretrained or load_from ({config.load_from}), not both")
    others, files = split_init_cfg(config.model.get("init_cfg"))
    if len(files) == 1 and not files[0].get("prefix") and not config.get("load_from"):
        config.load_from = files[0]["checkpoint"]  # mmengine would load it leniently.
        config.model.init_cfg = others or None
    config.resume = bool(resume or config.get("resume"))
    if not isinstance(resume, bool):
        config.resume_from = absolute(resume)
    return (config.get("resume_from") or latest_checkpoint(config.work_dir)) if config.resume else None


def _starting_weights(config: Config) -> list[str]:
    if config.get("load_from"):
        return [config.load_from]
    return [step["checkpoint"] for step in split_init_cfg(config.model.backbone.get("init_cfg"))[1]]


def _fetch_starting_weights(config: Config) -> None:
    for source in _starting_weights(config):
        if not re.match(r"(?!https?:)\w+://", source):  # Other backbones may use mmengine's own schemes.
            local_file(source)


def _switch_on(config: Config, amp: bool, auto_scale_lr: bool) -> None:
    if amp:
        config.optim_wrapper.type = "mmcyclemlp.engine.AmpOptimWrapper"
    if auto_scale_lr:
        if not lookup(config, "auto_scale_lr.base_batch_size"):
            raise InputError(f"{config.filename}: --auto-scale-lr needs auto_scale_lr.base_batch_size in the config")
        config.auto_scale_lr.enable = True


@quiet_coco_loading()
def train(
    config: ConfigSource,
    *,
    work_dir: str | Path | None = None,
    data: DataOptions = DataOptions(),
    backbone: str | Mapping[str, Any] | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    lr: float | None = None,
    img_size: int | None = None,
    white_level: int | None = None,
    device: str | None = None,
    pretrained: str | Path | None = None,
    resume: bool | str | Path = False,
    overwrite: bool = False,
    amp: bool = False,
    auto_scale_lr: bool = False,
    show_dir: str | Path | None = None,
    cfg_options: Mapping[str, Any] | None = None,
    processes: Processes | None = None,
) -> dict[str, Any]:
    """Train, and return the last validation's metrics. The arguments are the flags of ``mmcyclemlp train``."""
    written = load_config(config)
    refuse_unread_lines(written)
    swapped = swap_backbone(written, backbone, pretrained) if backbone else []
    cfg, flags = configure(written, cfg_options), Flags(epochs, batch_size, lr, img_size, white_level)
    chosen, world = choose_device(device), world_size(processes, device)
    apply_flags(cfg, flags)
    _switch_on(cfg, amp, auto_scale_lr)
    save_outputs(cfg, None, show_dir)
    work_dir = choose_work_dir(cfg, work_dir, f"_cyclemlp_{backbone.lower()}" if isinstance(backbone, str) else "")
    resume_from = _choose_start(cfg, pretrained, resume)
    is_first = int(os.environ.get("RANK", 0)) == 0 and (processes is None or processes.node_rank == 0)
    with claimed(work_dir, resume_from, overwrite) if is_first else contextlib.nullcontext():
        earlier = EarlierRun.read(resume_from) if resume_from else None
        replaced = replaced_values(cfg, written, img_size)
        if earlier:
            earlier.require_same_backbone(cfg)
            earlier.lend_settings(cfg, written, img_size, world)
            replaced |= earlier.overrides_in_force(written)
            if "run_record" in written:  # The user's own file is not read now, so what is known of it still holds.
                replaced |= lookup(earlier.stored, "run_record.replaced_values") or {}
        request = Request(data, training=True, out_dir=work_dir / "data", known=earlier.known if earlier else {})
        record = copy.deepcopy(cfg.get("run_record")) or {}
        found = attach_data(cfg, request, lookup(earlier.stored, "run_record.data") if earlier else None)
        if earlier and found:
            earlier.require_same_data(found)
        total, rows = fit_run(cfg, flags, found, world, chosen.type == "cuda")
        if earlier:
            earlier.require_same_batch(total, world)
            cfg.replay_schedule = earlier.has_other_schedule_than(cfg)
        else:
            rows += match_normalisation_to_weights(cfg)
            _fetch_starting_weights(cfg)
        rows = [*(row for row in swapped if row not in rows), *rows, device_setting(cfg, chosen, device, world)]
        cfg.run_record = {
            "settings": [list(row) for row in rows],
            "work_dir": str(work_dir),
            "replaced_values": replaced,
            "global_batch_size": total,
            "img_size": img_size or (lookup(earlier.stored, "run_record.img_size") if earlier else None),
            "data": data_record(cfg, found, record.get("data")),
        }
        align_test_pipelines(written)
        if pipeline_of(written, "test") != pipeline_of(cfg, "test"):
            cfg.run_record.replaced_test_pipeline = pipeline_of(written, "test")
        if is_first:
            show_settings(rows, lookup(cfg, "recipe.name"))
            if overwrite:
                set_aside(work_dir, resume_from, in_use=[resume_from] if resume_from else _starting_weights(cfg))
        return launch(cfg, True, chosen, processes)
