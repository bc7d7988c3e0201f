"""Apply the repairs that a built model needs. They hold whether or not the faster heads are on."""

import sys

from torch import nn

from .convolutions import GuardedConv2d


def repair(model: nn.Module) -> None:
    """Weights and keys do not change. Importing a library that the model does not use would cost seconds."""
    if "mmdet.models" in sys.modules:
        from .detectors import protect_geometry

        protect_geometry(model)
    subclasses: dict[type, type] = {}
    if "mmseg.models" in sys.modules:
        from .segmenters import CountedCrossEntropyLoss, CrossEntropyLoss

        subclasses[CrossEntropyLoss] = CountedCrossEntropyLoss
    for module in model.modules():
        is_strided = type(module) is nn.Conv2d and module.stride != (1, 1)
        module.__class__ = GuardedConv2d if is_strided else subclasses.get(type(module), type(module))
