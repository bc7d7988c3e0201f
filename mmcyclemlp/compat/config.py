"""mmengine's ``Config``, able to inherit ``mmcyclemlp::`` and ``mmseg::`` bases and to save any text safely."""

import pprint
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import mmengine
from mmengine.config.utils import MODULE2PACKAGE

from ..errors import InputError
from ..paths import config_path


class Config(mmengine.Config):
    """Saves itself as literals. mmengine's formatter takes a second a call, and leaves ``{{ }}`` live."""

    @property
    def pretty_text(self) -> str:
        lines = (
            f"{key} = {pprint.pformat(value, width=110, compact=True, sort_dicts=False)}"
            for key, value in self.to_dict().items()
        )
        # Two braces can only be inside a string, where reading the file back would expand them.
        return "\n".join(lines).replace("{{", "{\\x7b") + "\n"


def dicts_in(config: Any) -> Iterator[dict[str, Any]]:
    """Every dict in a config, however deep."""
    if isinstance(config, mmengine.Config):
        config = config._cfg_dict
    if isinstance(config, dict):
        yield config
        config = list(config.values())
    if isinstance(config, list | tuple):
        for item in config:
            yield from dicts_in(item)


def load_config(source: str | Path | mmengine.Config) -> Config:
    """A config from its path, its name among the shipped ones, or an object, which is copied."""
    if not isinstance(source, mmengine.Config):
        # mmengine's table of packages lacks ours, and knows mmseg only by its original distribution's name.
        MODULE2PACKAGE.update(mmcyclemlp="mmcyclemlp", mmseg="mmseg")
        path = str(source)
        foreign = "::" in path and not path.startswith("mmcyclemlp::")
        path = path if foreign or Path(path).is_file() else config_path(path)
        try:
            source = mmengine.Config.fromfile(mmengine.Config._get_cfg_path(path, "")[0] if foreign else path)
        except Exception as error:  # A config is a program, so it can raise anything.
            raise InputError(f"{path}: cannot read this config ({type(error).__name__}: {error})") from error
    config = Config(source.to_dict(), cfg_text=source.text or " ", filename=source.filename)
    for part in dicts_in(config):
        # A `mmcyclemlp::` base stamps our scope on parts that belong to mmdet, mmseg or mmpretrain.
        if part.get("_scope_") == "mmcyclemlp":
            del part["_scope_"]
    return config
