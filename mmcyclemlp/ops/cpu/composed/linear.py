"""Shift and matrix product, tile by tile. The backward pass shifts again instead of keeping a copy."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ... import reference
from ...autograd import call, operator, register_autocast, register_gradient
from ...reference import wide_dtype
from .. import panels
from .. import taps as tap_tables
from ..products import multiply
from ..scratch import scratch, tile_rows, tiles
from .norm import as_rows
from .shift import shift


def _operands(x: Tensor, offsets: Tensor | None) -> Iterator[tuple[slice, Tensor]]:
    """Yield the pixels and the left operand of each tile of the product."""
    if offsets is None:
        yield slice(None), as_rows(x)
        return
    taps, x = tap_tables.of_offsets(offsets), x.contiguous()
    for rows in tiles(x.shape[:-1].numel(), tile_rows(taps.count)):
        operand = scratch(0, x, rows.stop - rows.start, taps.count)
        taps.spread(x, rows.start, operand)
        yield rows, operand


def _empty_output(
    x: Tensor, offsets: Tensor | None, weight: Tensor, bias: Tensor | None, residual: Tensor | None
) -> Tensor:
    dtype = x.dtype if residual is None else torch.promote_types(x.dtype, residual.dtype)
    return x.new_empty(*x.shape[:-1], weight.shape[0], dtype=dtype)


@operator("shift_linear")
def shift_linear(
    x: Tensor, offsets: Tensor | None, weight: Tensor, bias: Tensor | None, residual: Tensor | None
) -> Tensor:
    """See ``reference.shift_linear``."""
    out = _empty_output(x, offsets, weight, bias, residual)
    if panels.can_take(x.shape[:-1].numel(), x, weight, bias, residual):
        table = None if offsets is None else tap_tables.of_offsets(offsets).table
        return panels.linear(x, table, weight[None], bias, residual, out, in_bfloat16=panels.uses_bfloat16())
    flat_residual = None if residual is None else as_rows(residual)
    for rows, operand in _operands(x, offsets):
        tile = as_rows(out)[rows]
        if flat_residual is not None:
            torch.add(flat_residual[rows], 0 if bias is None else bias, out=tile)
        elif bias is not None:
            tile.copy_(bias)
        multiply(operand, weight.T, tile, add=bias is not None or residual is not None)
    return out


@operator("linear_weight_grad")
def _weight_grad(grad: Tensor, x: Tensor, offsets: Tensor | None) -> Tensor:
    total = x.new_zeros(grad.shape[-1], x.shape[-1], dtype=wide_dtype(x))
    for rows, operand in _operands(x, offsets):
        upstream = as_rows(grad)[rows]
        if panels.can_take(len(upstream), upstream, operand):
            panels.transposed_product(upstream, operand, total, add=True)
        else:
            multiply(upstream.T, operand, total, add=True)
    return total.to(x.dtype)


def _gradient(
    grad: Tensor, needed: list[bool], x: Tensor, offsets: Any, weight: Tensor, *_: Any
) -> list[Tensor | None]:
    narrow = grad.to(x.dtype).contiguous()
    shifted_grad = call(shift_linear, narrow, None, weight.T, None, None) if needed[0] else None
    return [
        call(shift, shifted_grad, -offsets) if needed[0] and offsets is not None else shifted_grad,
        None,
        call(_weight_grad, narrow, x, offsets) if needed[2] else None,
        as_rows(narrow).sum(0) if needed[3] else None,
        grad,
    ]


shift_linear.register_fake(_empty_output)
_weight_grad.register_fake(lambda grad, x, offsets: x.new_empty(grad.shape[-1], x.shape[-1]))
register_gradient(shift_linear, _gradient, reference.shift_linear)
register_autocast("shift_linear", lowered=(0, 2, 3))
