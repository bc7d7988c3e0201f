"""Cheaper routes to the same results in stock necks and heads. Our runner and ``load_model`` switch them on."""

import importlib
import sys

from torch import Tensor, nn

from ..ops import functional


class Conv3x3(nn.Conv2d):
    """A plain 3x3 convolution that takes Winograd's method on the CPU."""

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if not _is_plain_3x3(self):
            return super()._conv_forward(input, weight, bias)
        return functional.conv3x3(input, weight, bias)


def _is_plain_3x3(module: nn.Conv2d) -> bool:
    geometry = (module.kernel_size, module.stride, module.padding, module.dilation, module.groups, module.padding_mode)
    return geometry == ((3, 3), (1, 1), (1, 1), (1, 1), 1, "zeros")


def streamline(model: nn.Module, lean_outputs: bool) -> nn.Module:
    """Give the stock modules of ``model`` their streamlined subclasses. Weights and keys do not change.

    With ``lean_outputs``, instance masks come out run-length coded, and a segmenter returns no ``seg_logits``.
    """
    subclasses: dict[type, type] = {}
    for library, ours in (("mmdet.models", ".detection"), ("mmseg.models", ".segmentation")):
        if library in sys.modules:  # Importing one that the model does not use would cost seconds.
            parts = importlib.import_module(ours, __package__)
            subclasses |= parts.SUBCLASSES | (parts.LEAN_OUTPUTS if lean_outputs else {})
    for module in model.modules():
        plain = type(module) is nn.Conv2d and _is_plain_3x3(module)
        module.__class__ = Conv3x3 if plain else subclasses.get(type(module), type(module))
    return model
