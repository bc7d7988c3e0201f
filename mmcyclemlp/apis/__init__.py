"""What the commands call, and users' scripts can too."""

from ..config.files import load_config
from ..config.swap import swap_backbone
from ..data.labels import Labels
from ..data.splits import DataOptions
from ..inference.load import load_model
from ..inference.predict import predict
from ..training.launch import Processes
from ..training.run import train
from ..training.testing import test

__all__ = [
    "DataOptions",
    "Labels",
    "Processes",
    "load_config",
    "load_model",
    "predict",
    "swap_backbone",
    "test",
    "train",
]
