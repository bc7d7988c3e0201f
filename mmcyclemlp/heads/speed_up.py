"""Faster subclasses for a model's stock parts, with the same results. ``fast_heads=False`` in a config omits them."""

import importlib
import sys

from torch import Tensor, nn

from ..compat.convolutions import GuardedConv2d
from ..compat.repairs import repair
from ..ops import heads

_WIDE_INPUTS = 8192  # A box head's first layer has more, and no layer of our backbones does.


def _is_plain_3x3(conv: nn.Conv2d) -> bool:
    geometry = (conv.kernel_size, conv.stride, conv.padding, conv.dilation, conv.groups, conv.padding_mode)
    return geometry == ((3, 3), (1, 1), (1, 1), (1, 1), 1, "zeros")


class WinogradConv2d(GuardedConv2d):
    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return heads.conv3x3(input, weight, bias) if _is_plain_3x3(self) else super()._conv_forward(input, weight, bias)


class WideLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return heads.wide_linear(input, self.weight, self.bias)


def prepare_heads(model: nn.Module, fast: bool = True, lean_outputs: bool = True) -> nn.Module:
    """Repair the stock modules of ``model`` and, if ``fast``, swap in our subclasses. Weights and keys do not change.

    With ``lean_outputs``, instance masks come out run-length coded, and a segmenter returns no ``seg_logits``.
    """
    repair(model)
    subclasses: dict[type, type] = {}
    for library, ours in (("mmdet.models", ".detection"), ("mmseg.models", ".segmentation")):
        if library in sys.modules:  # Importing one that the model does not use would cost seconds.
            parts = importlib.import_module(ours, __package__)
            subclasses |= parts.SUBCLASSES | (parts.LEAN_OUTPUTS if lean_outputs else {})
    for module in model.modules() if fast else ():
        if type(module) is nn.Linear and module.in_features > _WIDE_INPUTS:
            module.__class__ = WideLinear
        elif type(module) is nn.Conv2d and _is_plain_3x3(module):
            module.__class__ = WinogradConv2d
        else:
            module.__class__ = subclasses.get(type(module), type(module))
    return model
