"""Put CycleMLP in place of a config's four-stage backbone, and change all that depends on the backbone."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..checkpoints import starting_from
from ..compat.config import dicts_in
from ..errors import InputError
from ..models.backbone import choose_arch
from ..models.cyclemlp import ARCHS, Arch, CycleMLP
from .backbone_needs import fit_layer_decay, fit_normalisation, fit_test_batch
from .origins import Author, Origin, fitted, has_yours, is_yours, origin_of, written_by, you
from .settings import kind_of, lookup, task_of
from .table import Setting, setting

STRIDES = (4, 8, 16, 32)
_FOUR_STAGES = frozenset(
    """
    ResNet ResNetV1c ResNetV1d ResNeXt Res2Net ResNeSt RegNet SEResNet SEResNeXt DetectoRS_ResNet HRNet ConvNeXt
    SwinTransformer SwinTransformerV2 PyramidVisionTransformer PyramidVisionTransformerV2 MixVisionTransformer
    PCPVT SVT PoolFormer MSCAN VAN HorNet CycleMLP
    """.split()  # noqa: SIM905
)
_KEPT_SETTINGS = ("with_cp", "drop_path_rate")
_NEED_CONTIGUOUS_MAPS = ("DMHead",)
_POOL_THEIR_OWN_MAPS = ("ConvNeXt", "HorNet")
_LOST_PARTS = ("dcn", "plugins", "sac")
# The paper trains its detectors with this rate at this batch. The decays are the paper's for each task.
_ADAMW_RATE, _ADAMW_BATCH = 1e-4, 16
_WEIGHT_DECAY = {"cls": 0.05, "det": 1e-4, "seg": 1e-4}
_FITTED = fitted("to the backbone")


def _row(name: str, value: object) -> Setting:
    return setting(name, value, [_FITTED])


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


def _returned_stages(backbone: Any, task: str) -> list[int]:
    """The stages whose maps the old backbone returns."""
    is_last_only = kind_of(backbone) == "CycleMLP" or (task == "cls" and kind_of(backbone) != "HRNet")
    indices = _listed(backbone.get("out_indices", -1 if is_last_only else (0, 1, 2, 3)))
    if kind_of(backbone) == "PoolFormer":  # It counts the steps between its stages too.
        indices = [index // 2 for index in indices]
    return [index % len(STRIDES) for index in indices]


def _old_stride(backbone: Any, stage: int) -> int:
    """A dilated ResNet stops shrinking its maps."""
    return STRIDES[0] * math.prod(backbone["strides"][1 : stage + 1]) if "strides" in backbone else STRIDES[stage]


def _heads(model: Any) -> list[Any]:
    """The heads that take the backbone's maps, or the neck's."""
    heads = [
        head for key in ("decode_head", "auxiliary_head", "panoptic_head", "head") for head in _listed(model.get(key))
    ]
    return [head.get("kernel_generate_head", head) for head in heads]


def _positions_read(head: Any, count: int) -> list[int]:
    takes_many = isinstance(head["in_channels"], list | tuple)
    return [index % count for index in _listed(head.get("in_index", list(range(count)) if takes_many else -1))]


def _set_channels(part: Any, widths: list[int]) -> None:
    old = part["in_channels"]
    part["in_channels"] = type(old)(widths) if isinstance(old, list | tuple) else widths[-1]


def _fit_neck(model: Any, stages: list[int], widths: Sequence[int]) -> list[int]:
    """Returns the stages that the neck reads. DDP would refuse the output norm of any other."""
    neck = _listed(model["neck"])[0]
    if not isinstance(neck["in_channels"], list | tuple):
        stages = stages[-1:]
    elif kind_of(neck) == "NASFCOS_FPN":  # It counts on four maps and skips the first, so the second stands in.
        stages = [stages[1], *stages[1:]]
    else:
        start, end = neck.get("start_level", 0), neck.get("end_level", -1)
        stages = stages[start : None if end == -1 else end + 1]
        neck.update({key: value for key, value in (("start_level", 0), ("end_level", -1)) if key in neck})
    _set_channels(neck, [widths[stage] for stage in stages])
    if kind_of(neck) == "JPU":  # It hands all maps but the last on as they are.
        for head in _heads(model):
            read = zip(_positions_read(head, len(stages)), _listed(head["in_channels"]), strict=True)
            _set_channels(head, [widths[stages[i]] if i < len(stages) - 1 else width for i, width in read])
    return stages


def _stages_read(head: Any, stages: list[int]) -> list[int]:
    read = [stages[i] for i in _positions_read(head, len(stages))]
    return read[-1:] if kind_of(head) == "EncHead" and not head.get("add_lateral") else read


def _fit_heads(heads: list[Any], old: Any, stages: list[int], widths: Sequence[int]) -> tuple[list[int], list[Setting]]:
    """Returns the stages that any of the heads reads."""
    read = [_stages_read(head, stages) for head in heads]
    # DeepLabV3+ also takes the first map, whatever its index says.
    used = sorted(
        {stage for own in read for stage in own} | {stages[0] for head in heads if head.get("c1_in_channels")}
    )
    rows = []
    for head, own in zip(heads, read, strict=True):
        _set_channels(head, [widths[stage] for stage in own])
        if "in_index" in head:
            positions = [used.index(stage) for stage in own]
            head["in_index"] = positions if isinstance(head["in_index"], list | tuple) else positions[0]
        if head.get("c1_in_channels"):
            head["c1_in_channels"] = widths[stages[0]]
        coarser = STRIDES[own[-1]] // _old_stride(old, own[-1])
        if coarser > 1 and "ASPP" in kind_of(head) and not is_yours(head, "dilations"):
            # The same reach in the image. As they are, most would look past the edges of the smaller map.
            head["dilations"] = tuple(max(1, rate // coarser) for rate in head.get("dilations", (1, 6, 12, 18)))
            rows.append(_row("ASPP dilations", head["dilations"]))
    return used, rows


def _add_neck(model: Any, old: Any, stages: list[int], widths: Sequence[int]) -> list[int]:
    """C4 and DC5 detectors work on one wide map. A 1x1 convolution makes it from our map of the same stride."""
    stage = STRIDES.index(_old_stride(old, stages[-1]))
    channels = {"in_channels": [widths[stage]], "out_channels": model["rpn_head"]["in_channels"]}
    model["neck"] = {"type": "ChannelMapper", **channels, "kernel_size": 1}
    return [stage]


def _connect(config: Any, old: Any, widths: Sequence[int]) -> tuple[list[int], list[Setting]]:
    """Fit whatever reads the backbone. Returns the stages to output."""
    model, stages = config["model"], _returned_stages(old, task_of(config))
    neck, heads = _listed(model.get("neck") or {})[0], _heads(model)
    rows: list[Setting] = []
    if "in_channels" in neck:
        stages, readers = _fit_neck(model, stages, widths), [neck]
    elif heads and all("in_channels" in head for head in heads):
        if task_of(config) == "cls" and not neck and kind_of(old) in _POOL_THEIR_OWN_MAPS:
            model["neck"] = {"type": "GlobalAveragePooling"}
        (stages, rows), readers = _fit_heads(heads, old, stages, widths), heads
    elif not neck and lookup(model, "rpn_head.in_channels"):
        stages, readers = _add_neck(model, old, stages, widths), [model["neck"]]
    else:
        raise InputError(
            f"{_name(config)}: cannot tell which part reads the backbone's maps. Set model.backbone by hand."
        )
    rows = [_row(f"{kind_of(part)} channels", part["in_channels"]) for part in readers] + rows
    if (wanted := _old_stride(old, stages[-1])) < STRIDES[stages[-1]]:
        rows.append(
            _row("output stride", f"{STRIDES[stages[-1]]}, but the head was made for {wanted}: expect coarser results")
        )
    return stages, rows


def _name(config: Any) -> str:
    return getattr(config, "filename", None) or "The config"


def _require_four_stages(config: Any) -> Any:
    old = lookup(config, "model.backbone")
    if old is None:
        fault = f"{kind_of(config['model'])} has no model.backbone"
    elif kind_of(old) not in _FOUR_STAGES:
        fault = f"{kind_of(old)} is not among the backbones known to have four stages, at strides 4 to 32"
    elif old.get("output_img"):
        fault = "its neck runs further copies of the backbone"
    else:
        return old
    raise InputError(f"{_name(config)}: cannot swap the backbone, as {fault}.")


def _forget_old_weights(config: Any) -> list[Setting]:
    """A stock config may start from a whole model, which has the old backbone."""
    model, rows = config["model"], []
    model.pop("pretrained", None)
    if "checkpoint" in (model.get("init_cfg") or ()) and not has_yours(model["init_cfg"]):
        model["init_cfg"] = None
    if config.get("load_from") and not is_yours(config, "load_from"):
        config["load_from"] = None
        rows.append(_row("load_from", "none: that file has the old backbone"))
    return rows


def _fit_optimizer(config: Any) -> list[Setting]:
    """The paper trains CycleMLP with AdamW alone, and an SGD recipe's rate is a hundred times too high for that."""
    wrapper = config.get("optim_wrapper")
    old = lookup(wrapper, "optimizer")
    if kind_of(old) != "SGD":
        return []
    if own := [origin_of(old, key) for key in ("type", "lr") if is_yours(old, key)]:
        return [setting("optimizer", "SGD, though the paper uses AdamW", own)]
    rate = _ADAMW_RATE * math.sqrt((lookup(config, "auto_scale_lr.base_batch_size") or _ADAMW_BATCH) / _ADAMW_BATCH)
    decay = _WEIGHT_DECAY[task_of(config)]
    with written_by(Origin(Author.RECIPE)):  # So that it follows the batch, as the old rate did.
        wrapper["optimizer"] = {"type": "AdamW", "lr": rate, "weight_decay": decay}
    for phase in dicts_in(config.get("param_scheduler")):
        if kind_of(phase).endswith("LR") and phase.get("eta_min") and not is_yours(phase, "eta_min"):
            with written_by(Origin(Author.RECIPE)):  # mmseg's floor is the new rate itself.
                phase["eta_min"] *= rate / old["lr"]
    return [_row("optimizer", f"AdamW at {rate:.3g}, weight decay {decay:g}, not SGD at {old['lr']:g}")]


def _fit_norms(model: Any) -> list[Setting]:
    """mmcv's own SyncBN is a compiled op, and torch's does the same."""
    norms = [part for part in dicts_in(model) if part.get("type") == "MMSyncBN"]
    for norm in norms:
        norm["type"] = "SyncBN"
    return [_row("norms", "SyncBN, not MMSyncBN")] if norms else []


def swap_backbone(
    config: Any, arch: str | Mapping[str, Any] = "b2", pretrained: str | Path | None = None
) -> list[Setting]:
    """Put CycleMLP in place of a config's four-stage backbone, as ``--backbone`` does. Returns a row for each change.

    Args:
        config: A loaded config or, inside a config file, its ``_base_``. It is changed in place.
        arch: ``b1`` to ``b5``, ``tiny``, ``small``, ``base``, or a dict as for ``CycleMLP``.
        pretrained: The starting weights: a file, a URL or ``"none"``. By default, the published ones.
    """
    widths = choose_arch(arch, ARCHS, Arch).channels
    if len(widths) != len(STRIDES):
        raise InputError(f"The backbone must have four stages, got {arch}")
    task_of(config)
    old, name = _require_four_stages(config), arch.lower() if isinstance(arch, str) else "custom"
    published = CycleMLP.published().get(name)
    with written_by(_FITTED):
        stages, rows = _connect(config, old, widths)
        config["model"]["backbone"] = {
            **(old if kind_of(old) == "CycleMLP" else {key: old[key] for key in _KEPT_SETTINGS if key in old}),
            "type": "mmcyclemlp.CycleMLP",
            "arch": name if isinstance(arch, str) else dict(arch),
            "out_indices": tuple(stages),
            # Without a file, training stops and asks for one.
            "init_cfg": starting_from(pretrained) if pretrained else {"type": "Pretrained", "checkpoint": published},
        }
        if any(kind_of(head) in _NEED_CONTIGUOUS_MAPS for head in _heads(config["model"])):
            config["model"]["backbone"]["contiguous"] = True
        rows += _forget_old_weights(config) + _fit_norms(config["model"]) + _fit_optimizer(config)
    lost = "".join(f" and its {key}" for key in _LOST_PARTS if old.get(key))
    weights = Path(str(pretrained or published or "none are published")).name
    return [
        setting("backbone", f"CycleMLP {name}, not {kind_of(old)}{lost}", [you("--backbone")]),
        setting("starting weights", weights, [you("--pretrained") if pretrained else _FITTED]),
        _row("output strides", [STRIDES[stage] for stage in sorted(set(stages))]),
        *rows,
        *fit_normalisation(config, _FITTED),
        *fit_test_batch(config),
        *fit_layer_decay(config),
    ]
