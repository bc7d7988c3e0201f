"""Cheaper routes to the same results in stock necks and heads. Our runner and ``load_model`` switch them on."""

import functools
import importlib
import sys

import torch
from torch import Tensor, nn

from ..models.layers.downsample import PatchConv, run_conv
from ..ops import functional
from ..ops.fused.products import prefers_onednn
from ..ops.fused.rules import is_plain

_WIDE_INPUTS = 8192  # A box head's first layer has more, and no layer of our backbones does.


class PlainConv(nn.Conv2d):
    """On the CPU, takes Winograd's method for a plain 3x3 window, and avoids a fault of strided bfloat16."""

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if _is_plain_3x3(self):
            return functional.conv3x3(input, weight, bias)
        return run_conv(functools.partial(super()._conv_forward, weight=weight, bias=bias), input, self)


def _is_plain_3x3(module: nn.Conv2d) -> bool:
    geometry = (module.kernel_size, module.stride, module.padding, module.dilation, module.groups, module.padding_mode)
    return geometry == ((3, 3), (1, 1), (1, 1), (1, 1), 1, "zeros")


class WideLinear(nn.Linear):
    """Takes our product where torch's leaves AVX-512 unused."""

    def forward(self, input: Tensor) -> Tensor:
        fits = input.ndim == 2 and input.is_cpu and input.dtype == self.weight.dtype == torch.float32
        if not (fits and is_plain(input, self.weight) and prefers_onednn() and not torch.is_autocast_enabled("cpu")):
            return super().forward(input)
        return functional.shift_linear(input, None, self.weight[None], None if self.bias is None else self.bias[None])


def streamline(model: nn.Module, lean_outputs: bool) -> nn.Module:
    """Give the stock modules of ``model`` their streamlined subclasses. Weights and keys do not change.

    With ``lean_outputs``, instance masks come out run-length coded, and a segmenter returns no ``seg_logits``.
    """
    subclasses: dict[type, type] = {}
    for library, ours in (("mmdet.models", ".detection"), ("mmseg.models", ".segmentation")):
        if library in sys.modules:  # Importing one that the model does not use would cost seconds.
            parts = importlib.import_module(ours, __package__)
            subclasses |= parts.SUBCLASSES | (parts.LEAN_OUTPUTS if lean_outputs else {})
    if "mmdet.models" in sys.modules:
        importlib.import_module(".geometry", __package__).protect_geometry(model)
    fused = {module.proj for module in model.modules() if isinstance(module, PatchConv)}  # These must stay stock.
    for module in model.modules():
        if type(module) is nn.Linear and module.in_features > _WIDE_INPUTS:
            module.__class__ = WideLinear
        elif type(module) is nn.Conv2d and module not in fused and (_is_plain_3x3(module) or module.stride != (1, 1)):
            module.__class__ = PlainConv
        else:
            module.__class__ = subclasses.get(type(module), type(module))
    return model
