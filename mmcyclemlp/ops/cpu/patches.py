"""A strided convolution as a product over gathered patches, for float32 on the CPU.

oneDNN's own copies the filters twice for each call, and its backward pass runs at half the speed.
"""

import itertools
from typing import Any

import torch
from torch import Tensor

from .. import reference
from ..autograd import call, operator, register_gradient
from . import panels, taps
from .scratch import scratch, tile_rows, tiles


def can_take(x: Tensor, weight: Tensor, bias: Tensor | None, stride: int, padding: int) -> bool:
    """Whether ``patch_conv`` can take these arguments."""
    batch, height, width, channels = x.shape
    window = weight.shape[3]
    return (
        panels.can_take(batch * height * width // stride**2, x, weight, bias)
        and weight.shape[1:3] == (channels, window)
        and 2 * padding < window <= min(height, width)
    )


def _empty_output(x: Tensor, weight: Tensor, bias: Tensor | None, stride: int, padding: int, *_: bool) -> Tensor:
    sides = ((side + 2 * padding - weight.shape[3]) // stride + 1 for side in x.shape[1:3])
    return x.new_empty(x.shape[0], *sides, weight.shape[0])


@operator("patch_conv")
def patch_conv(x: Tensor, weight: Tensor, bias: Tensor | None, stride: int, padding: int, in_bfloat16: bool) -> Tensor:
    """See ``reference.patch_conv``."""
    table, out = taps.patch_taps(*weight.shape[1:3], padding), _empty_output(x, weight, bias, stride, padding)
    return panels.linear(x, table, weight.flatten(1)[None], bias, None, out, stride, in_bfloat16)


@operator("patch_conv_input_grad")
def _input_grad(grad: Tensor, x: Tensor, weight: Tensor, stride: int, padding: int, in_bfloat16: bool) -> Tensor:
    channels, window = weight.shape[1:3]
    height, width = grad.shape[1:3]
    by_position = panels.dense_matrices(weight.flatten(1).T).unflatten(0, (channels, window, window))
    padded = x.new_zeros(len(x), x.shape[1] + 2 * padding, x.shape[2] + 2 * padding, channels)
    part = scratch(0, x, *grad.shape[:3], channels)
    for dy, dx in itertools.product(range(window), repeat=2):
        panels.linear(grad, None, by_position[None, :, dy, dx], None, None, part, in_bfloat16=in_bfloat16)
        padded[:, dy::stride, dx::stride][:, :height, :width].add_(part)
    return padded[:, padding : padding + x.shape[1], padding : padding + x.shape[2]].contiguous()


@operator("patch_conv_weight_grad")
def _weight_grad(grad: Tensor, x: Tensor, weight: Tensor, stride: int, padding: int, in_bfloat16: bool) -> Tensor:
    x, table, flat_grad = x.contiguous(), taps.patch_taps(*weight.shape[1:3], padding), grad.flatten(0, 2)
    total = weight.new_empty(weight.shape)
    for rows in tiles(len(flat_grad), tile_rows(table.shape[1])):
        patches = scratch(0, x, rows.stop - rows.start, table.shape[1])
        torch.ops.mmcyclemlp_cpp.gather.default(x, table, stride, grad.shape[1:3], rows.start, patches)
        panels.transposed_product(
            flat_grad[rows], patches, total.flatten(1), add=rows.start > 0, in_bfloat16=in_bfloat16
        )
    return total


def _gradient(
    grad: Tensor, needed: list[bool], x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any
) -> list[Tensor | None]:
    inputs = grad.contiguous(), x, weight, *settings
    return [
        call(_input_grad, *inputs) if needed[0] else None,
        call(_weight_grad, *inputs) if needed[1] else None,
        grad.sum((0, 1, 2)) if needed[2] else None,
    ]


patch_conv.register_fake(_empty_output)
_input_grad.register_fake(lambda grad, x, *_: x.new_empty(x.shape))
_weight_grad.register_fake(lambda grad, x, weight, *_: weight.new_empty(weight.shape))
register_gradient(
    patch_conv, _gradient, lambda x, w, b, *rest: reference.patch_conv(x, reference.Layer(w, b), *rest[:2])
)
