"""The settings that a checkpoint carries, read without running anything."""

import ast
from collections.abc import Mapping
from typing import Any

from ..checkpoints import FORMAT_KEY
from .settings import lookup


def _literal(node: ast.expr) -> Any:
    """Evaluate literals, infinities and ``dict(key=value)``, which is how mmengine writes dicts."""
    match node:
        case ast.Call(func=ast.Name(id="dict"), args=[], keywords=keywords):
            return {keyword.arg: _literal(keyword.value) for keyword in keywords}
        case ast.Call(func=ast.Name(id="float"), args=[ast.Constant(value=str(text))]) | ast.Name(id=text):
            return float(text)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_literal(operand)
        case ast.Dict(keys=keys, values=values) if None not in keys:
            return {_literal(key): _literal(value) for key, value in zip(keys, values, strict=True)}  # type: ignore[arg-type]
        case ast.List(elts=items):
            return [_literal(item) for item in items]
        case ast.Tuple(elts=items):
            return tuple(_literal(item) for item in items)
    return ast.literal_eval(node)


def stored_settings(checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    """The plain values in a checkpoint's config. Nothing of them may be built before ``trusted`` has passed it."""
    text, settings = lookup(checkpoint, "meta.cfg"), {}
    try:
        statements = ast.parse(text).body if isinstance(text, str) else []
    except (SyntaxError, ValueError):
        return {}
    for statement in statements:
        try:
            settings[statement.targets[0].id] = _literal(statement.value)  # type: ignore[attr-defined]
        except (AttributeError, TypeError, ValueError):
            continue
    validation = lookup(settings, "val_dataloader.dataset")
    if validation and (lookup(checkpoint, f"meta.{FORMAT_KEY}") or 1) == 1:
        # Format 1 and stock scripts leave the test pipeline behind when a run changes its validation.
        settings["test_dataloader"] = {"dataset": validation}
    return settings


def known_data(dataset_meta: Mapping[str, Any], stored: Mapping[str, Any]) -> dict[str, Any]:
    """What a checkpoint knows of its data: the classes and their coding, and which images it held out and saw."""
    record = lookup(stored, "run_record.data") or {}
    return {
        **dataset_meta,
        **{key: record[key] for key in ("held_out", "trained_on", "most_objects") if record.get(key)},
    }
