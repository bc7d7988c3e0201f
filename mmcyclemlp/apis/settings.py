"""Read a config: its task, the user's overrides, and which settings are the user's own."""

import difflib
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from typing import Any, TypeAlias

import mmengine

from ..compat.config import Config, dicts_in, load_config
from ..errors import InputError
from ..paths import shipped_original

ConfigSource: TypeAlias = str | Path | mmengine.Config
_TASKS = {"mmpretrain": "cls", "mmdet": "det", "mmseg": "seg"}


def task_of(config: Config) -> str:
    """``cls``, ``det`` or ``seg``."""
    if config.get("default_scope") not in _TASKS or "model" not in config:
        raise InputError(f"{config.filename}: a config needs a model, and a default_scope out of {', '.join(_TASKS)}")
    return _TASKS[config.default_scope]


def lookup(config: Any, key: str) -> Any:
    """The value at a dotted ``key``, or ``None``."""
    return reduce(lambda part, name: part.get(name) if hasattr(part, "get") else None, key.split("."), config)


def configure(source: ConfigSource, overrides: Mapping[str, Any] | None = None) -> Config:
    """Load a config and apply ``--cfg-options``."""
    config = load_config(source)
    try:
        config.merge_from_dict(dict(overrides or {}))
    except (AttributeError, IndexError, KeyError, TypeError) as error:
        raise InputError(f"--cfg-options does not fit {config.filename}: {error}") from error
    task_of(config)
    if lookup(config, "train_cfg.max_epochs") and lookup(config, "train_cfg.max_iters"):
        own = "max_iters" if "train_cfg.max_epochs" in (overrides or {}) else "max_epochs"
        raise InputError(f"{config.filename}: train_cfg takes max_epochs or max_iters, not both. Set train_cfg.{own}.")
    return config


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
    return any(part.get("mask_head") for part in dicts_in(config.model))


def shipped_recipe(config: Config) -> Config | None:
    """The last shipped config in the chain of files that this one inherits, itself included."""
    # mmengine keeps the text of each file of the chain, under its path.
    paths = [Path(line) for line in config.text.splitlines() if line.endswith(".py")]
    shipped = (load_config(original) for path in reversed(paths) if (original := shipped_original(path)))
    return next((recipe for recipe in shipped if recipe.get("train_cfg")), None)


def explicit_settings(
    config: Config, recipe: Config | None, overrides: Mapping[str, Any] | None
) -> Callable[[str], bool]:
    """A test for whether the user set a key, on the command line or in a config on top of ``recipe``."""
    given = load_config(config)

    def is_explicit(key: str) -> bool:
        named = any(f"{name}.".startswith(f"{key}.") for name in overrides or {})
        return named or recipe is None or lookup(given, key) != lookup(recipe, key)

    return is_explicit


def resize_heads(config: Config, class_count: int) -> None:
    """Give every head, and the metrics, this many classes."""
    for part in dicts_in([config.model, config.get("data_preprocessor")]):
        if "num_classes" in part:
            part["num_classes"] = class_count
    for metric in dicts_in([config.get("val_evaluator"), config.get("test_evaluator")]):
        if isinstance(metric.get("topk"), list | tuple):
            metric["topk"] = tuple(k for k in metric["topk"] if k < class_count) or (1,)


def class_count(config: Config) -> int | None:
    """How many classes the config's heads have."""
    return next((part["num_classes"] for part in dicts_in(config.model) if "num_classes" in part), None)
