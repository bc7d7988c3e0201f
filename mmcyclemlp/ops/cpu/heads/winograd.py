"""3x3 convolution by Winograd's F(4x4, 3x3), for float32 on x86 processors.

Necks and heads spend most of their time in such convolutions, and this takes a quarter of the products.
"""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from ...autograd import operator, register_gradient
from .. import panels
from ..scratch import CACHE_LINE, scratch, tiles

_TILES_AT_ONCE = 192
_library = torch.ops.mmcyclemlp_cpp


def is_faster(x: Tensor, weight: Tensor) -> bool:
    """Whether the products saved on an (N, C, H, W) map outweigh transforming it and the filters."""
    wide = min(weight.shape[:2]) >= 64 and min(x.shape[2:]) >= 7
    return wide and x.shape[0] * x.shape[2] * x.shape[3] >= 192 and panels.size() > 0


def _planes(slot: int, like: Tensor, count: int, channels: int) -> Tensor:
    # The gap keeps the 36 planes from falling into the same cache sets.
    return scratch(slot, like, 36, count * channels + CACHE_LINE)[:, :-CACHE_LINE].unflatten(1, (count, channels))


def _input_planes(x: Tensor) -> Iterator[tuple[int, Tensor]]:
    """The first tile's number and the (36, tiles, C) transformed input, a run of tiles at a time."""
    batch, height, width, channels = x.shape
    for run in tiles(batch * -(-height // 4) * -(-width // 4), _TILES_AT_ONCE):
        planes = _planes(0, x, run.stop - run.start, channels)
        _library.winograd_input.default(x, run.start, planes)
        yield run.start, planes


def _filter_planes(weight: Tensor) -> Tensor:
    """The transformed filters, in blocks of as many outputs as a panel has pixels."""
    size, spare = panels.size(), -len(weight) % panels.size()
    rows = F.pad(weight.flatten(1), (0, 0, 0, spare)) if spare else weight.flatten(1)
    filters = panels.dense_matrices(rows.unflatten(0, (-1, size)).mT).view(-1, 3, 3, size)
    planes = _planes(2, weight, len(filters), size)
    _library.winograd_filters.default(filters, 0, planes)
    return planes


@operator("conv3x3")
def conv3x3(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """A convolution of an (N, H, W, C) map with an (O, C, 3, 3) ``weight``, at stride 1 and padding 1."""
    filters, out = _filter_planes(weight), x.new_empty(*x.shape[:3], len(weight))
    for start, planes in _input_planes(x.contiguous()):
        products = _planes(1, x, planes.shape[1], len(weight))
        _library.winograd_products.default(planes, filters, products)
        _library.winograd_output.default(products, None if bias is None else bias.contiguous(), start, out)
    return out


@operator("conv3x3_weight_grad")
def _weight_grad(grad: Tensor, x: Tensor) -> Tensor:
    outputs, channels = grad.shape[3], x.shape[3]
    total = scratch(2, x, 36, outputs, channels)
    for start, planes in _input_planes(x.contiguous()):
        upstream = _planes(1, x, planes.shape[1], outputs)
        _library.winograd_output_adjoint.default(grad, start, upstream)
        panels.transposed_product(upstream, planes, total, add=start > 0)
    filters = x.new_empty(outputs, 3, 3, channels)
    _library.winograd_filters_adjoint.default(total, None, 0, filters)
    return filters.permute(0, 3, 1, 2).contiguous()


def _gradient(grad: Tensor, needed: list[bool], x: Tensor, weight: Tensor, bias: Tensor | None) -> list[Tensor | None]:
    grad = grad.contiguous()
    return [
        conv3x3(grad, weight.flip(2, 3).transpose(0, 1), None) if needed[0] else None,
        _weight_grad(grad, x) if needed[1] else None,
        grad.flatten(0, 2).sum(0) if needed[2] else None,
    ]


def _specification(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return F.conv2d(x.permute(0, 3, 1, 2), weight, bias, padding=1).permute(0, 2, 3, 1)


conv3x3.register_fake(lambda x, weight, bias: x.new_empty(*x.shape[:3], weight.shape[0]))
_weight_grad.register_fake(lambda grad, x: x.new_empty(grad.shape[3], x.shape[3], 3, 3))
register_gradient(conv3x3, _gradient, _specification)
