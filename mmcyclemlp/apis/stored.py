"""The config and the classes that a checkpoint carries, read without running anything."""

import ast
import functools
import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
from mmengine.logging import print_log

from ..compat.config import Config, dicts_in, load_config
from ..errors import InputError, some
from ..paths import CONFIGS
from .settings import lookup


def _literal(node: ast.expr) -> Any:
    """Evaluate literals and ``dict(key=value)``, which is how mmengine writes dicts."""
    match node:
        case ast.Call(func=ast.Name(id="dict"), args=[], keywords=keywords):
            return {keyword.arg: _literal(keyword.value) for keyword in keywords}
        case ast.List(elts=items):
            return [_literal(item) for item in items]
        case ast.Tuple(elts=items):
            return tuple(_literal(item) for item in items)
    return ast.literal_eval(node)


def _stored_settings(checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    text, settings = lookup(checkpoint, "meta.cfg"), {}
    try:
        statements = ast.parse(text).body if isinstance(text, str) else []
    except (SyntaxError, ValueError):
        return {}
    for statement in statements:
        try:
            settings[statement.targets[0].id] = _literal(statement.value)  # type: ignore[attr-defined]
        except (AttributeError, ValueError):
            continue
    return settings


def _test_sizes(config: Any) -> list[Any]:
    steps = dicts_in(lookup(config, "test_dataloader.dataset.pipeline"))
    return [np.ravel(step[key]).tolist() for step in steps for key in ("scale", "crop_size") if key in step]


def adopt_stored_settings(config: Config, checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    """Read images as the checkpoint's training did. Returns its ``dataset_meta``: classes and more."""
    stored = _stored_settings(checkpoint)
    if level := stored.get("image_white_level"):
        config.image_white_level = config.get("image_white_level") or level
    if (then := _test_sizes(stored)) and then != (now := _test_sizes(config)):
        print_log(
            f"This config resizes images to {now}, but the checkpoint's run tested at {then}. "
            "That run's config is in its work directory.",
            "current",
            logging.WARNING,
        )
    return dict(lookup(checkpoint, "meta.dataset_meta") or {})


def _inference_parts(config: Any) -> dict[str, Any]:
    pipeline = lookup(config, "test_dataloader.dataset.pipeline")
    parts = {key: config.get(key) for key in ("default_scope", "model", "data_preprocessor") if config.get(key)}
    return parts | {"test_dataloader": {"dataset": {"pipeline": pipeline}}}


def _names_in(parts: Any) -> set[str]:
    return {str(part[key]) for part in dicts_in(parts) for key in ("type", "_scope_", "default_scope") if key in part}


@functools.cache
def _trusted_names() -> set[str]:
    """What the shipped recipes build. Their base files name nearly all of it."""
    bases = (load_config(path) for path in sorted((CONFIGS / "_base_").glob("*.py")))
    return {"BN", "GN", "MultiLevelNeck"}.union(*(_names_in(_inference_parts(base)) for base in bases))


def stored_config(checkpoint: Mapping[str, Any], source: str) -> Config:
    """The part of a checkpoint's config that inference needs."""
    parts = _inference_parts(_stored_settings(checkpoint))
    if "model" not in parts:
        raise InputError(f"{source}: it holds no config. Name one with --config (in Python, the first argument).")
    for part in dicts_in(parts["model"]):
        for key in ("init_cfg", "pretrained", "class_weight"):  # Only training reads these, and they name pickles.
            part.pop(key, None)
    # A registry imports and calls any dotted name, and mmcv evaluates the type of an NMS.
    if unknown := sorted(_names_in(parts) - _trusted_names()):
        raise InputError(
            f"{source}: its config builds {some(unknown)}, which no shipped config does and which could run code. "
            "If you trust it, name the config with --config."
        )
    return Config(parts, cfg_text=" ")
