"""Shift and matrix product, tile by tile. The backward pass shifts again instead of keeping a copy."""

from collections.abc import Iterator

import torch
from torch import Tensor

from ... import reference
from ...autograd import call, operator, register_autocast, register_gradient
from ...reference import wide_dtype
from .. import panels
from .. import taps as tap_tables
from ..products import multiply
from ..scratch import scratch, tile_rows, tiles
from ..taps import MergedTaps


def _by_group(x: Tensor, groups: int) -> Tensor:
    """(groups, pixels, C): the pixels that each weight matrix applies to."""
    return x.reshape(groups, x.shape[:-1].numel() // max(groups, 1), x.shape[-1])


def _operands(x: Tensor, taps: MergedTaps | None, groups: int) -> Iterator[tuple[slice, slice, Tensor]]:
    """Yield (groups, pixels, left operand) for each tile of the product."""
    flat = _by_group(x, groups)
    pixels = flat.shape[1]
    if taps is None:
        yield slice(None), slice(None), flat
        return
    limit = tile_rows(taps.count)
    for group in tiles(groups, 1):
        for rows in tiles(pixels, limit):
            operand = scratch(0, x, group.stop - group.start, rows.stop - rows.start, taps.count)
            taps.spread(x, group.start * pixels + rows.start, operand.flatten(0, 1))
            yield group, rows, operand


def _empty_output(
    x: Tensor, offsets: Tensor | None, weight: Tensor, bias: Tensor | None, residual: Tensor | None
) -> Tensor:
    dtype = x.dtype if residual is None else torch.promote_types(x.dtype, residual.dtype)
    return x.new_empty(*x.shape[:-1], weight.shape[1], dtype=dtype)


@operator("shift_linear")
def shift_linear(
    x: Tensor, offsets: Tensor | None, weight: Tensor, bias: Tensor | None, residual: Tensor | None
) -> Tensor:
    """See ``reference.shift_linear``."""
    groups = len(weight)
    taps = None if offsets is None else tap_tables.of_offsets(offsets)
    matrices = weight if taps is None else taps.merge(weight)
    out = _empty_output(x, offsets, weight, bias, residual)
    if panels.can_take(x.shape[:-1].numel(), x, matrices, bias, residual):
        return panels.linear(x, None if taps is None else taps.table, matrices, bias, residual, out)
    flat_out = _by_group(out, groups)
    flat_residual = None if residual is None else _by_group(residual, groups)
    for group, rows, operand in _operands(x.contiguous(), taps, groups):
        tile, matrix = flat_out[group, rows], matrices[group]
        shift = None if bias is None else bias[group, None]
        skip = None if flat_residual is None else flat_residual[group, rows]
        if skip is not None:
            torch.add(skip, 0 if shift is None else shift, out=tile)
        elif shift is not None:
            tile.copy_(shift)
        multiply(operand, matrix.mT, tile, add=shift is not None or skip is not None)
    return out


def _times(x: Tensor, matrices: Tensor, out: Tensor) -> Tensor:
    """Write each group of pixels times its matrix to ``out``."""
    if panels.can_take(x.shape[:-1].numel(), x, matrices):
        return panels.linear(x, None, matrices.mT, None, None, out)
    multiply(_by_group(x, len(matrices)), matrices, _by_group(out, len(matrices)))
    return out


@operator("shift_linear_input_grad")
def _input_grad(grad: Tensor, x: Tensor, offsets: Tensor | None, weight: Tensor) -> Tensor:
    out, groups = x.new_empty(x.shape), len(weight)
    if offsets is None:
        return _times(grad, weight, out)
    taps = tap_tables.of_offsets(offsets)
    matrices = taps.merge(weight)
    # Pixels collect from their neighbours, so a tile is made of whole images.
    images_per_tile = max(1, tile_rows(taps.count) // max(1, x.shape[1] * x.shape[2]))
    for images in tiles(len(x), images_per_tile if groups == 1 else 1):
        tile = scratch(0, x, images.stop - images.start, *x.shape[1:3], taps.count)
        taps.collect(_times(grad[images], matrices if groups == 1 else matrices[images], tile), out[images])
    return out


@operator("shift_linear_weight_grad")
def _weight_grad(grad: Tensor, x: Tensor, offsets: Tensor | None, weight: Tensor) -> Tensor:
    (groups, outputs, width) = weight.shape
    taps = None if offsets is None else tap_tables.of_offsets(offsets)
    allocate = x.new_empty if x.numel() else x.new_zeros
    total = allocate(groups, outputs, width if taps is None else taps.count, dtype=wide_dtype(x))
    flat_grad = _by_group(grad, groups)
    for group, rows, operand in _operands(x.contiguous(), taps, groups):
        upstream = flat_grad[group, rows]
        if panels.can_take(upstream.shape[:-1].numel(), upstream, operand):
            panels.transposed_product(upstream, operand, total[group], add=bool(rows.start))
        else:
            multiply(upstream.mT, operand, total[group], add=bool(rows.start))
    return (total if taps is None else taps.unmerge(total)).to(weight.dtype)


def _gradient(
    grad: Tensor,
    needed: list[bool],
    x: Tensor,
    offsets: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
) -> list[Tensor | None]:
    narrow = grad.to(x.dtype).contiguous()
    return [
        call(_input_grad, narrow, x, offsets, weight) if needed[0] else None,
        None,
        call(_weight_grad, narrow, x, offsets, weight) if needed[2] else None,
        _by_group(narrow, len(weight)).sum(1) if needed[3] else None,
        grad,
    ]


shift_linear.register_fake(_empty_output)
_input_grad.register_fake(lambda grad, x, *_: x.new_empty(x.shape))
_weight_grad.register_fake(lambda grad, x, offsets, weight: weight.new_empty(weight.shape))
register_gradient(shift_linear, _gradient, reference.shift_linear)
register_autocast("shift_linear", lowered=(0, 2, 3))
