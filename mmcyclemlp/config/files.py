"""Read a config's chain of files, noting which file wrote each value.

A file is a program that may reuse or change its base's values, so while the chain is read each number and text carries
its origin. A recipe is a file in a ``_base_`` folder, up to its line ``recipe = ...``. All else is the user's.
"""

import ast
import copy
from pathlib import Path
from typing import Any

import mmengine

from ..compat.config import Config, dicts_in, read_config_file, top_level
from ..errors import InputError
from ..paths import config_path
from .origins import PROGRAM, Author, Length, Origin, RecordingDict, origins_of, written_by, you

type ConfigSource = str | Path | mmengine.Config


class _Marked:
    origin: Origin

    def __deepcopy__(self, memo: dict) -> "_Marked":
        return self


_MARKED_TYPES = {kind: type(f"Marked{kind.__name__}", (_Marked, kind), {}) for kind in (int, float, str)}
_PLAIN_TYPES: dict[type, Any] = {marked: kind for kind, marked in _MARKED_TYPES.items()}


def length_in(settings: Any) -> Length | None:
    """The length that a ``train_cfg`` or a ``recipe`` gives."""
    keys = [key for key in ("max_epochs", "max_iters") if isinstance(settings, dict) and settings.get(key)]
    return Length(keys[0], int(settings[keys[0]])) if keys else None


def _marked(value: Any, origin: Origin) -> Any:
    if isinstance(value, dict):
        return {key: _marked(item, origin) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_marked(item, origin) for item in value)
    if type(value) in _MARKED_TYPES:
        value = _MARKED_TYPES[type(value)](value)
        value.origin = origin
    return value


def statements(path: Path) -> list[ast.stmt]:
    """The top-level statements of a Python config."""
    try:
        return ast.parse(path.read_bytes()).body if path.suffix == ".py" else []
    except SyntaxError:  # Some of mmengine's {{ }} forms are no Python until it has replaced them.
        return []


def _names_after_recipe(path: Path) -> set[str] | None:
    """The names that a recipe's file touches after its ``recipe`` line. ``None`` if the file is no recipe."""
    body = statements(path) if path.parent.name == "_base_" else []
    ends = [i for i, statement in enumerate(body) if ast.unparse(statement).startswith("recipe = ")]
    if not ends:
        return None
    nodes = [node for statement in body[ends[0] + 1 :] for node in ast.walk(statement)]
    return {getattr(node, "id", None) or getattr(node, "attr", "") for node in nodes}


def is_stock(path: Path) -> bool:
    """Whether a config file comes with mmdet, mmseg or mmpretrain."""
    return ".mim" in path.parts and path.parts[path.parts.index(".mim") - 1] != "mmcyclemlp"


def _mark_new_values(filename: str, settings: dict) -> dict:
    path, length = Path(filename), length_in(settings.get("train_cfg"))
    if is_stock(path):
        return _marked(settings, Origin(Author.STOCK, length=length))
    wrote_length = length is not None and not isinstance(settings["train_cfg"][length.key], _Marked)
    yours = Origin(Author.YOU, path.name, length if wrote_length else None)
    added = _names_after_recipe(path)
    return {
        key: _marked(value, yours if added is None or key in added else Origin(Author.RECIPE))
        for key, value in settings.items()
    }


def _marks_in(value: Any) -> list[Origin]:
    if type(value) in (list, tuple):
        return [origin for item in value for origin in _marks_in(item)]
    return [value.origin] if isinstance(value, _Marked) else []


def _recorded(value: Any) -> Any:
    """Move the origins from the values into the dicts that hold them."""
    if type(value) in (list, tuple):
        return type(value)(map(_recorded, value))
    if not isinstance(value, dict):
        return _PLAIN_TYPES[type(value)](value) if isinstance(value, _Marked) else value
    part = RecordingDict({_recorded(key): _recorded(item) for key, item in value.items()})
    origins_of(part).clear()
    for key, item in value.items():
        if marks := _marks_in(item):
            origins_of(part)[key] = max(marks, key=lambda origin: origin.author is Author.YOU)
    return part


def config_from(settings: dict[str, Any], origin: Origin, filename: str | None = None) -> Config:
    """A config whose values all have one origin."""
    with written_by(origin):
        return Config(RecordingDict(settings), cfg_text=" ", filename=filename)


def _read(name: str) -> Config:
    is_foreign = "::" in name and not name.startswith("mmcyclemlp::")
    path = name if is_foreign or Path(name).is_file() else config_path(name)
    try:
        read = read_config_file(path, _mark_new_values)
    except Exception as error:  # A config is a program, so it can raise anything.
        raise InputError(f"{path}: cannot read this config ({type(error).__name__}: {error})") from error
    # A config in mmengine's `read_base` style arrives without marks.
    settings = _recorded(_marked(read.to_dict(), you(Path(read.filename).name)))
    return Config(settings, cfg_text=read.text or " ", filename=read.filename)


def load_config(source: ConfigSource) -> Config:
    """A config from its path, its name among the shipped ones, or an object, which is copied."""
    if not isinstance(source, mmengine.Config):
        config = _read(str(source))
    elif isinstance(top_level(source), RecordingDict):
        config = copy.deepcopy(source)
    else:
        config = config_from(source.to_dict(), PROGRAM, source.filename)
    for part in dicts_in(config):
        # A `mmcyclemlp::` base stamps our scope on parts that belong to mmdet, mmseg or mmpretrain.
        if part.get("_scope_") == "mmcyclemlp":
            del part["_scope_"]
    return config
