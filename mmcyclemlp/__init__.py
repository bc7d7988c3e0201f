"""CycleMLP and T2T-ViT for OpenMMLab. Importing this package imports neither torch nor mmengine."""

from .compat.finder import install_ops_finder
from .errors import InputError
from .paths import config_path

__version__ = "0.1.0"
__all__ = ["InputError", "config_path"]

install_ops_finder()
