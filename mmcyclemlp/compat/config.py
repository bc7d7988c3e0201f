"""mmengine's ``Config``, able to inherit ``mmcyclemlp::`` and ``mmseg::`` bases and to save any value safely."""

import math
import os
import pprint
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import mmengine
import numpy as np
from mmengine.config.utils import MODULE2PACKAGE


class _NotFinite(float):
    def __repr__(self) -> str:
        return f"float('{float(self)}')"  # A bare `inf` is no Python.


def _as_literal(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_literal(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_as_literal, value))
    if isinstance(value, np.ndarray | np.generic):
        return _as_literal(value.tolist())
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, type):  # A registry imports a dotted name.
        return f"{value.__module__}.{value.__qualname__}"
    if isinstance(value, float) and not math.isfinite(value):
        return _NotFinite(value)
    return value


class Config(mmengine.Config):
    """Saves itself as literals. mmengine's formatter takes a second a call, and leaves ``{{ }}`` live."""

    @property
    def pretty_text(self) -> str:
        lines = (
            f"{key} = {pprint.pformat(value, width=110, compact=True, sort_dicts=False)}"
            for key, value in _as_literal(self.to_dict()).items()
        )
        # Two braces can only be inside a string, where reading the file back would expand them.
        return "\n".join(lines).replace("{{", "{\\x7b") + "\n"


def top_level(config: Any) -> Any:
    """The dict inside a ``Config``. Anything else is returned as it is."""
    return config._cfg_dict if isinstance(config, mmengine.Config) else config


def dicts_in(config: Any) -> Iterator[dict[str, Any]]:
    """Every dict in a config, however deep."""
    config = top_level(config)
    if isinstance(config, dict):
        yield config
        config = list(config.values())
    if isinstance(config, list | tuple):
        for item in config:
            yield from dicts_in(item)


def read_config_file(path: str, after_each_file: Callable[[str, dict], dict]) -> mmengine.Config:
    """Read a config. ``after_each_file`` may replace what each file of the chain gives, merged with its bases."""
    # mmengine's table of packages lacks ours, and knows mmseg only by its original distribution's name.
    MODULE2PACKAGE.update(mmcyclemlp="mmcyclemlp", mmseg="mmseg")
    if "::" in path and not os.path.isfile(path):
        # mmengine takes only word characters for the first folder, which would rule out `gn+ws`.
        path = os.path.normpath(mmengine.Config._get_cfg_path(path.replace("::", "::_base_/../", 1), "")[0])
    read_one = mmengine.Config._file2dict

    def read_and_report(filename: str, *args: Any, **kwargs: Any) -> tuple:
        settings, *rest = read_one(filename, *args, **kwargs)
        return after_each_file(filename, settings), *rest

    # mmengine follows `_base_` through this name, where a subclass cannot reach.
    with mock.patch.object(mmengine.Config, "_file2dict", staticmethod(read_and_report)):
        return mmengine.Config.fromfile(path)
