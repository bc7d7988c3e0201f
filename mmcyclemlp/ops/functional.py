"""Cycle FC on tensors."""

import torch
import torch.nn.functional as F
from torch import Tensor

from . import reference
from .backends import BACKENDS, REFERENCE, backend_for


def _check(x: Tensor, offsets: Tensor) -> None:
    if x.ndim != 4 or not x.is_floating_point():
        raise ValueError(f"Expected a floating-point (N, C, H, W) map, got {x.dtype} of shape {tuple(x.shape)}")
    if offsets.shape != (x.shape[1], 2) or offsets.is_floating_point():
        raise ValueError(
            f"Expected integer offsets of shape ({x.shape[1]}, 2), one (dy, dx) for each channel, "
            f"got {offsets.dtype} of shape {tuple(offsets.shape)}"
        )


def cycle_shift(x: Tensor, offsets: Tensor) -> Tensor:
    """Shift each channel of an (N, C, H, W) map by its own row of the (C, 2) ``offsets``.

    ``out[n, c, y, x] = in[n, c, y + dy, x + dx]``, with zeros outside the map. Any strides work;
    channels-last input needs no copy, and the result is channels-last.
    """
    _check(x, offsets)
    name, x, offsets = backend_for(x), x.permute(0, 2, 3, 1), offsets.to(x.device, torch.int64)
    out = reference.shift(x, offsets) if name == REFERENCE else BACKENDS[name].shift(x, offsets)
    return out.permute(0, 3, 1, 2)


def cycle_fc(x: Tensor, offsets: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """``cycle_shift``, then a linear map over the channels with an (O, C) ``weight``."""
    _check(x, offsets)
    if weight.shape[1:] != x.shape[1:2] or (bias is not None and bias.shape != weight.shape[:1]):
        raise ValueError(f"Expected a weight of shape (O, {x.shape[1]}) and a bias of (O,), got {tuple(weight.shape)}")
    name, x, offsets = backend_for(x), x.permute(0, 2, 3, 1), offsets.to(x.device, torch.int64)
    if name == REFERENCE:
        return F.linear(reference.shift(x, offsets), weight, bias).permute(0, 3, 1, 2)
    return BACKENDS[name].linear(x, reference.Layer(weight, bias), offsets).permute(0, 3, 1, 2)
