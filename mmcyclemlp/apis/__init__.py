"""What the commands call, and users' scripts can too."""

from ..compat.config import load_config
from ..data.splits import DataOptions
from .launch import Processes
from .run import test, train

__all__ = ["DataOptions", "Processes", "load_config", "test", "train"]
