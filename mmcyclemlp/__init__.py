"""CycleMLP and T2T-ViT for OpenMMLab. Importing this package imports neither torch nor mmengine."""

import importlib
from typing import Any

from .compat.finder import install_ops_finder
from .errors import InputError
from .paths import config_path

__version__ = "0.1.0"
__all__ = ["InputError", "config_path", "swap_backbone"]

install_ops_finder()


def __getattr__(name: str) -> Any:
    if name == "swap_backbone":  # It needs torch, so it is imported when a config asks for it.
        return importlib.import_module(".config.swap", __name__).swap_backbone
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
