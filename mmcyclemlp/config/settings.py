"""What a config says: its task, its classes, and the value at a key."""

import difflib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any

from ..compat.config import Config, dicts_in
from ..errors import InputError

_TASKS = {"mmpretrain": "cls", "mmdet": "det", "mmseg": "seg"}


def task_of(config: Config) -> str:
    """``cls``, ``det`` or ``seg``."""
    if config.get("default_scope") not in _TASKS or "model" not in config:
        raise InputError(f"{config.filename}: a config needs a model, and a default_scope out of {', '.join(_TASKS)}")
    return _TASKS[config.default_scope]


def lookup(config: Any, key: str) -> Any:
    """The value at a dotted ``key``, or ``None``."""
    return reduce(lambda part, name: part.get(name) if hasattr(part, "get") else None, key.split("."), config)


@contextmanager
def blaming_unknown_keys(config: Config) -> Iterator[None]:
    """Turn a constructor's complaint about a mistyped setting into a message."""
    try:
        yield
    except TypeError as error:
        found = re.search(r"(\w+)\.__init__\(\) got an unexpected keyword argument '(\w+)'", str(error))
        owner = found and next((part for part in dicts_in(config) if found[2] in part), None)
        if not (found and owner):
            raise
        close = difflib.get_close_matches(found[2], owner.keys() - {found[2]}, 1)
        hint = f" Did you mean {close[0]}?" if close else ""
        raise InputError(
            f"{config.filename}: {owner.get('type', found[1])} has no setting {found[2]!r}.{hint}"
        ) from error


def has_masks(config: Config) -> bool:
    """Whether the config's detector also predicts masks."""
    return any(part.get("mask_head") or part.get("panoptic_head") for part in dicts_in(config.model))


def _classifying_parts(config: Config) -> list[dict[str, Any]]:
    """The parts that may count the data's classes. HTC's semantic branch has other labels."""
    parts = list(dicts_in([config.model, config.get("data_preprocessor")]))
    others = [part.get("semantic_head") for part in parts]
    return [part for part in parts if not any(part is other for other in others if other and "num_classes" in other)]


def _stuff_classes(config: Config) -> int:
    return next((part["num_stuff_classes"] for part in dicts_in(config.model) if "num_stuff_classes" in part), 0)


def anchor_generators(model: Any) -> list[Any]:
    """The settings of a model's anchors, for each head that has some."""
    return [part["anchor_generator"] for part in dicts_in(model) if part.get("anchor_generator")]


def resize_heads(config: Config, class_count: int) -> None:
    """Give every head, and the metrics, this many classes."""
    stuff = _stuff_classes(config)
    for part in _classifying_parts(config):
        if "num_classes" in part:
            part["num_classes"] = class_count - stuff  # A panoptic model's box and mask heads know the things alone.
        if "num_things_classes" in part:
            part["num_things_classes"] = class_count - stuff
        # MaskFormer's heads weight all classes alike, and "no object", which comes last, less.
        weights = lookup(part, "loss_cls.class_weight")
        if "num_queries" in part and isinstance(weights, list) and len(set(weights[:-1])) == 1:
            part["loss_cls"]["class_weight"] = weights[:1] * class_count + weights[-1:]
    for metric in dicts_in([config.get("val_evaluator"), config.get("test_evaluator")]):
        if isinstance(metric.get("topk"), list | tuple):
            metric["topk"] = tuple(k for k in metric["topk"] if k < class_count) or (1,)


def class_count(config: Config) -> int | None:
    """How many classes the config's heads have."""
    parts = _classifying_parts(config)
    if things := next((part["num_things_classes"] for part in parts if "num_things_classes" in part), None):
        return things + _stuff_classes(config)
    return next((part["num_classes"] for part in parts if "num_classes" in part), None)


def preprocessor_of(config: Any) -> Any:
    """The settings that normalise and pad images. mmpretrain keeps them beside the model."""
    return lookup(config, "model.data_preprocessor") or lookup(config, "data_preprocessor")


def kind_of(part: Any) -> str:
    """The name of the class that a part builds, without its scope or module."""
    kind = lookup(part, "type")
    return getattr(kind, "__name__", str(kind)).rpartition(".")[2]


def has_our_backbone(config: Any) -> bool:
    return kind_of(lookup(config, "model.backbone")) in ("CycleMLP", "T2TViT")
