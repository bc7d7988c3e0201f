"""Shift and matrix product, tile by tile. The backward pass shifts again instead of keeping a copy."""

from collections.abc import Iterator

import torch
from torch import Tensor

from .. import reference
from ..autograd import call, operator, register_autocast, register_gradient
from .kernels import Kernels, Taps, kernels, tiles, wide_dtype


def _by_group(x: Tensor, groups: int) -> Tensor:
    """(groups, pixels, C): the pixels that each weight matrix applies to."""
    return x.reshape(groups, x.shape[:-1].numel() // max(groups, 1), x.shape[-1])


def _operands(x: Tensor, taps: Taps | None, groups: int, impl: Kernels) -> Iterator[tuple[slice, slice, Tensor]]:
    """Yield (groups, pixels, left operand) for each tile of the product."""
    flat = _by_group(x, groups)
    pixels = flat.shape[1]
    if taps is None:
        yield slice(None), slice(None), flat
        return
    limit = impl.tile_rows(taps.count)
    for group in tiles(groups, max(1, groups) if impl.BATCHES_PRODUCTS else 1):
        for rows in tiles(pixels, limit):
            operand = impl.scratch(0, x, group.stop - group.start, rows.stop - rows.start, taps.count)
            taps.spread(x, group.start * pixels + rows.start, operand.flatten(0, 1))
            yield group, rows, operand


def _empty_output(
    x: Tensor, offsets: Tensor | None, weight: Tensor, bias: Tensor | None, residual: Tensor | None, backend: str
) -> Tensor:
    dtype = x.dtype if residual is None else torch.promote_types(x.dtype, residual.dtype)
    return x.new_empty(*x.shape[:-1], weight.shape[1], dtype=dtype)


@operator("shift_linear")
def shift_linear(
    x: Tensor, offsets: Tensor | None, weight: Tensor, bias: Tensor | None, residual: Tensor | None, backend: str
) -> Tensor:
    """See ``reference.shift_linear``."""
    impl, groups = kernels(backend), len(weight)
    taps = None if offsets is None else impl.taps(offsets)
    matrices = weight if taps is None else taps.merge(weight)
    out = _empty_output(x, offsets, weight, bias, residual, backend)
    if impl.try_linear(x, taps, matrices, bias, residual, out):
        return out
    flat_out = _by_group(out, groups)
    flat_residual = None if residual is None else _by_group(residual, groups)
    for group, rows, operand in _operands(x.contiguous(), taps, groups, impl):
        tile, matrix = flat_out[group, rows], matrices[group]
        shift = None if bias is None else bias[group, None]
        skip = None if flat_residual is None else flat_residual[group, rows]
        if skip is not None:
            torch.add(skip, 0 if shift is None else shift, out=tile)
        elif shift is not None:
            tile.copy_(shift)
        impl.multiply(operand, matrix.mT, tile, add=shift is not None or skip is not None)
    return out


def _times(x: Tensor, matrices: Tensor, out: Tensor, backend: str) -> Tensor:
    """Write each group of pixels times its matrix to ``out``."""
    impl, groups = kernels(backend), len(matrices)
    if not impl.try_linear(x, None, matrices.mT, None, None, out):
        impl.multiply(_by_group(x, groups), matrices, _by_group(out, groups))
    return out


@operator("shift_linear_input_grad")
def _input_grad(grad: Tensor, x: Tensor, offsets: Tensor | None, weight: Tensor, backend: str) -> Tensor:
    out, groups = x.new_empty(x.shape), len(weight)
    if offsets is None:
        return _times(grad, weight, out, backend)
    impl = kernels(backend)
    taps = impl.taps(offsets)
    matrices = taps.merge(weight)
    # Pixels collect from their neighbours, so a tile is made of whole images.
    images_per_tile = max(1, impl.tile_rows(taps.count) // max(1, x.shape[1] * x.shape[2]))
    for images in tiles(len(x), images_per_tile if groups == 1 or impl.BATCHES_PRODUCTS else 1):
        tile = impl.scratch(0, x, images.stop - images.start, *x.shape[1:3], taps.count)
        taps.collect(_times(grad[images], matrices if groups == 1 else matrices[images], tile, backend), out[images])
    return out


@operator("shift_linear_weight_grad")
def _weight_grad(grad: Tensor, x: Tensor, offsets: Tensor | None, weight: Tensor, backend: str) -> Tensor:
    impl, (groups, outputs, width) = kernels(backend), weight.shape
    taps = None if offsets is None else impl.taps(offsets)
    allocate = x.new_empty if x.numel() else x.new_zeros
    total = allocate(groups, outputs, width if taps is None else taps.count, dtype=wide_dtype(x))
    flat_grad = _by_group(grad, groups)
    for group, rows, operand in _operands(x.contiguous(), taps, groups, impl):
        impl.transposed_product(flat_grad[group, rows], operand, total[group], add=bool(rows.start))
    return (total if taps is None else taps.unmerge(total)).to(weight.dtype)


def _gradient(
    grad: Tensor,
    needed: list[bool],
    x: Tensor,
    offsets: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    backend: str,
) -> list[Tensor | None]:
    narrow = grad.to(x.dtype).contiguous()
    return [
        call(_input_grad, narrow, x, offsets, weight, backend) if needed[0] else None,
        None,
        call(_weight_grad, narrow, x, offsets, weight, backend) if needed[2] else None,
        _by_group(narrow, len(weight)).sum(1) if needed[3] else None,
        grad,
    ]


shift_linear.register_fake(_empty_output)
_input_grad.register_fake(lambda grad, x, *_: x.new_empty(x.shape))
_weight_grad.register_fake(lambda grad, x, offsets, weight, _: weight.new_empty(weight.shape))
register_gradient(shift_linear, _gradient, lambda *inputs: reference.shift_linear(*inputs[:-1]))
register_autocast("shift_linear", lowered=(0, 2, 3))
