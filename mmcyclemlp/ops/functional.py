"""The ops as functions: each runs its specification or its fused operator, as the back end says."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from . import reference
from .backends import REFERENCE, backend_for
from .fused import conv, gates, linear, means, mlp, norm, patches, shift
from .fused.rules import call, is_cast, is_recorded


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
    out = reference.shift(x, offsets) if name == REFERENCE else call(shift.shift, x, offsets, name)
    return out.permute(0, 3, 1, 2)


def cycle_fc(x: Tensor, offsets: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """``cycle_shift``, then a linear map over the channels with an (O, C) ``weight``."""
    _check(x, offsets)
    if weight.shape[1:] != x.shape[1:2] or (bias is not None and bias.shape != weight.shape[:1]):
        raise ValueError(f"Expected a weight of shape (O, {x.shape[1]}) and a bias of (O,), got {tuple(weight.shape)}")
    offsets, bias = offsets.to(x.device, torch.int64), None if bias is None else bias[None]
    return shift_linear(x.permute(0, 2, 3, 1), offsets[None], weight[None], bias).permute(0, 3, 1, 2)


def shift_linear(
    x: Tensor, offsets: Tensor | None, weight: Tensor, bias: Tensor | None, residual: Tensor | None = None
) -> Tensor:
    """See ``reference.shift_linear``."""
    name, inputs = backend_for(x), (x, offsets, weight, bias, residual)
    return reference.shift_linear(*inputs) if name == REFERENCE else call(linear.shift_linear, *inputs, name)


def shifted_means(x: Tensor, offsets: Tensor) -> Tensor:
    """See ``reference.shifted_means``."""
    name = backend_for(x)
    return reference.shifted_means(x, offsets) if name == REFERENCE else call(means.shifted_means, x, offsets, name)


def gated_sum(branches: Sequence[Tensor], weights: Tensor) -> Tensor:
    """See ``reference.gated_sum``."""
    name, weights = backend_for(weights), weights.to(branches[0].dtype)
    if name == REFERENCE or len(branches) != 3 or any(branch.dtype != weights.dtype for branch in branches):
        return reference.gated_sum(branches, weights)
    return call(gates.gated_sum, *branches, weights, name)


def patch_conv(x: Tensor, weight: Tensor, bias: Tensor | None, stride: int, padding: int) -> Tensor:
    """See ``reference.patch_conv``."""
    inputs = (x, weight, bias, stride, padding)
    if backend_for(x) == "cpp" and not is_cast(x, weight, bias) and patches.suits(*inputs):
        return call(patches.patch_conv, *inputs)
    return reference.patch_conv(*inputs)


def conv3x3(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """``F.conv2d(x, weight, bias, padding=1)`` for a 3x3 filter, by Winograd's method where that pays."""
    if not (
        x.ndim == 4
        and x.is_contiguous(memory_format=torch.channels_last)
        and x.dtype == weight.dtype == torch.float32
        and backend_for(x) == "cpp"
        and not torch.is_autocast_enabled("cpu")
        and conv.pays(x, weight)
    ):
        return F.conv2d(x, weight, bias, padding=1)
    return call(conv.conv3x3, x.permute(0, 2, 3, 1), weight, bias).permute(0, 3, 1, 2)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    """See ``reference.layer_norm``."""
    name, inputs = backend_for(x), (x, weight, bias, eps)
    return reference.layer_norm(*inputs) if name == REFERENCE else call(norm.layer_norm, *inputs, name)


def norm_mlp(
    x: Tensor,
    norm: tuple[Tensor, Tensor],
    first: tuple[Tensor, Tensor],
    second: tuple[Tensor, Tensor],
    eps: float,
    add_input: bool,
) -> Tensor:
    """See ``reference.norm_mlp``. Each layer is a (weight, bias) pair."""
    name, tensors = backend_for(x), (x, *norm, *first, *second)
    if name == REFERENCE:
        return reference.norm_mlp(*tensors, eps, add_input)
    return call(mlp.norm_mlp, *tensors, eps, add_input, is_recorded(*tensors), name)[0]
