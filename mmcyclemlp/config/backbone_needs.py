"""What any config needs to run with our backbones. Each function fits a value, or refuses one of the user's."""

from typing import Any

from ..compat.config import dicts_in
from ..compat.finder import mmcv_has_own_ops
from ..compat.mmcv_ops.common import MissingOpError
from ..errors import InputError
from ..models.layers.input_channels import RGB
from .origins import Origin, fitted, is_yours, origin_of, written_by
from .settings import has_our_backbone, lookup, preprocessor_of, task_of
from .table import Setting, setting

_IMAGENET = {"mean": [123.675, 116.28, 103.53], "std": [58.395, 57.12, 57.375]}
_CONSTRUCTOR = "mmcyclemlp.engine.GroupedConstructor"
# Those of mmdet and mmseg know only their own backbones' layers.
_STOCK_DECAY_CONSTRUCTORS = ("LearningRateDecayOptimizerConstructor", "LayerDecayOptimizerConstructor")
_PROVIDED_NMS = ("nms", "soft_nms", "nms_match")


def fit_normalisation(config: Any, origin: Origin) -> list[Setting]:
    """Give images ImageNet's normalisation, in RGB order, unless the user chose another."""
    preprocessor = preprocessor_of(config)
    if not preprocessor or is_yours(preprocessor, "mean") or is_yours(preprocessor, "std"):
        return []
    wanted = {**_IMAGENET, "to_rgb" if task_of(config) == "cls" else "bgr_to_rgb": True}
    if all(preprocessor.get(key) == value for key, value in wanted.items()):
        return []
    with written_by(origin):
        preprocessor.pop("rgb_to_bgr", None)
        preprocessor.update(wanted)
    return [setting("normalisation", "ImageNet's", [origin])]


def fit_test_batch(config: Any) -> list[Setting]:
    """Score one image at a time, as larger batches would change the scores."""
    origin, rows = fitted("padding would change the scores"), []
    for name in ("val_dataloader", "test_dataloader"):
        size = lookup(config, f"{name}.batch_size") or 1
        if task_of(config) == "cls" or size == 1:
            continue
        if is_yours(config, f"{name}.batch_size"):
            raise InputError(
                f"{name}.batch_size must be 1. Images of different sizes would be padded to one, and CycleMLP's "
                "gates average over the padding, so scores would depend on the batch. Use more processes instead."
            )
        with written_by(origin):
            config[name]["batch_size"] = 1
        rows = [setting("test batch", f"1, not {size}", [origin])]
    return rows


def fit_layer_decay(config: Any) -> list[Setting]:
    """Hand a layer-wise decay of the learning rate to the constructor that knows our layers."""
    wrapper = config.get("optim_wrapper")
    rules, constructor = lookup(wrapper, "paramwise_cfg"), str(lookup(wrapper, "constructor")).rpartition(".")[2]
    if not (rules and has_our_backbone(config)):
        return []
    origin = origin_of(rules, "layer_decay_rate") or origin_of(rules, "decay_rate")
    if constructor in _STOCK_DECAY_CONSTRUCTORS:
        rules.pop("decay_type", None)
        with written_by(origin or fitted("to the backbone")):
            rules.setdefault("layer_decay_rate", rules.pop("decay_rate", 1.0))
            rules.setdefault("flat_decay_mult", 0.0)  # Those constructors imply it.
    if "layer_decay_rate" not in rules:
        return []
    # The default constructor would ignore the rate without a word.
    if constructor in (*_STOCK_DECAY_CONSTRUCTORS, "None", "DefaultOptimWrapperConstructor"):
        wrapper["constructor"] = _CONSTRUCTOR
    span = f"over {rules['num_layers']} layers" if "num_layers" in rules else "a block"
    return [setting("layer-wise decay", f"{rules['layer_decay_rate']} {span}", [origin])]


def require_rgb(config: Any, own_loader_counts: bool = True) -> None:
    """Refuse a stem that cannot take the images. A loading step of the user's own may give it other channels."""
    channels = lookup(config, "model.backbone.in_channels")
    if not has_our_backbone(config) or channels in (None, RGB):
        return
    steps = dicts_in([config.get(f"{loop}_dataloader") for loop in ("train", "val", "test")])
    reads_rgb = any(
        step.get("type") == "LoadImageFromFile" and step.get("color_type", "color").startswith("color")
        for step in steps
    )
    if reads_rgb or not own_loader_counts:
        raise InputError(
            f"{config.filename or 'The model'}: the backbone has in_channels={channels}, but this command reads every "
            "image as RGB, grey ones too. Leave in_channels at 3, or feed the model from your own code."
        )


def require_ops(config: Any) -> None:
    """Refuse a kind of NMS that we lack. Other missing ops stop the first step, but this would wait for validation."""
    for part in dicts_in([lookup(config, "model.test_cfg"), config.get("tta_model")]):
        kind = lookup(part, "nms.type")
        if str(kind).startswith("nms_") and kind not in _PROVIDED_NMS and not mmcv_has_own_ops():
            raise MissingOpError(f"{config.filename}: the op {kind!r}")
