"""Cheaper routes to the same results in stock heads, switched on by our runner and ``load_model``."""

import sys

from torch import nn


def streamline(model: nn.Module, coded_masks: bool) -> nn.Module:
    """Give the stock modules of ``model`` their streamlined subclasses. Weights and keys do not change.

    With ``coded_masks``, instance masks come out in COCO's run-length form instead of as arrays.
    """
    subclasses: dict[type, type] = {}
    if coded_masks and "mmdet.models" in sys.modules:
        from .detection import SUBCLASSES

        subclasses |= SUBCLASSES
    for module in model.modules():
        module.__class__ = subclasses.get(type(module), type(module))
    return model
