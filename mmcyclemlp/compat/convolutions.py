"""oneDNN's strided bfloat16 convolution gives its weight a gradient of stray memory if the output is one pixel wide."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor, nn


def guarded_conv(conv: Callable[[Tensor], Tensor], x: Tensor, weight: Tensor, stride: int, dilation: int = 1) -> Tensor:
    """``conv(x)``, outside the CPU's autocast if the output may be that narrow."""
    is_lowered = torch.is_autocast_enabled("cpu") and x.is_cpu and x.dtype != torch.float64
    if not (is_lowered and stride > 1 and x.shape[-1] < dilation * weight.shape[3] + stride):
        return conv(x)
    with torch.autocast("cpu", enabled=False):
        out = conv(x.to(weight.dtype))
    return out.to(torch.get_autocast_dtype("cpu"))


def guarded_layer(run: Callable[[Tensor], Tensor], x: Tensor, layer: nn.Module) -> Tensor:
    """``run(x)``, which applies ``layer``. Users may have edited or replaced it."""
    if not isinstance(layer, nn.Conv2d):
        return run(x)
    stride, dilation = (value if isinstance(value, int) else value[-1] for value in (layer.stride, layer.dilation))
    return guarded_conv(run, x, layer.weight, stride, dilation)


class GuardedConv2d(nn.Conv2d):
    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return guarded_layer(functools.partial(super()._conv_forward, weight=weight, bias=bias), input, self)
