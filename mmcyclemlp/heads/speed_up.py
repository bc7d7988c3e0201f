"""Faster subclasses for a model's stock parts, with the same results. ``fast_heads=False`` in a config omits them."""

import importlib
import sys

from mmcv.cnn import ConvModule
from torch import Tensor, nn

from ..compat.repairs import repair
from ..ops import heads
from .convolutions import FastConv2d, FusedConvModule, is_plain

_WIDE_INPUTS = 8192  # A box head's first layer has more, and no layer of our backbones does.


class WideLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return heads.wide_linear(input, self.weight, self.bias)


def prepare_heads(model: nn.Module, fast: bool = True, lean_outputs: bool = True) -> nn.Module:
    """Repair the stock modules of ``model`` and, if ``fast``, swap in our subclasses. Weights and keys do not change.

    Call ``init_weights`` first: it picks layers by their class's name.
    With ``lean_outputs``, instance masks come out run-length coded, and a segmenter returns no ``seg_logits``.
    """
    repair(model)
    subclasses: dict[type, type] = {ConvModule: FusedConvModule}
    for library, ours in (("mmdet.models", ".detection"), ("mmseg.models", ".segmentation")):
        if library in sys.modules:  # Importing one that the model does not use would cost seconds.
            parts = importlib.import_module(ours, __package__)
            subclasses |= parts.SUBCLASSES | (parts.LEAN_OUTPUTS if lean_outputs else {})
    for module in model.modules() if fast else ():
        if type(module) is nn.Linear and module.in_features > _WIDE_INPUTS:
            module.__class__ = WideLinear
        elif type(module) is nn.Conv2d and (is_plain(module, 3) or is_plain(module, 1)):
            module.__class__ = FastConv2d
        else:
            module.__class__ = subclasses.get(type(module), type(module))
    return model
