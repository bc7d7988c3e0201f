"""What the commands call, and users' scripts can too."""

from ..compat.config import load_config
from ..data.labels import Labels
from ..data.splits import DataOptions
from .inference import predict
from .launch import Processes
from .model import load_model
from .run import test, train

__all__ = ["DataOptions", "Labels", "Processes", "load_config", "load_model", "predict", "test", "train"]
