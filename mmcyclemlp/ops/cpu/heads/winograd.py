"""3x3 convolution by Winograd's F(4x4, 3x3), for float32 maps on x86 processors.

Necks and heads spend most of their time in such convolutions, and this takes a quarter of the products.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ...autograd import operator, register_gradient
from .. import panels
from ..scratch import CACHE_LINE, scratch, tiles

_TILE, _TILES_AT_ONCE = 4, 192
_library = torch.ops.mmcyclemlp_cpp


class Epilogue(NamedTuple):
    """What follows a convolution: a factor and a bias for each channel, and perhaps a ReLU."""

    scale: Tensor | None = None
    bias: Tensor | None = None
    relu: bool = False


def is_faster(x: Tensor, weight: Tensor) -> bool:
    """Whether the products saved on an (N, C, H, W) map outweigh transforming it and the filters."""
    wide = weight.shape[0] >= 32 and weight.shape[1] >= 64 and min(x.shape[2:]) >= 7
    return wide and x.shape[0] * x.shape[2] * x.shape[3] >= 192 and panels.size() > 0


def _planes(slot: int, like: Tensor, count: int, channels: int) -> Tensor:
    # The gap keeps the 36 planes from falling into the same cache sets.
    return scratch(slot, like, 36, count * channels + CACHE_LINE)[:, :-CACHE_LINE].unflatten(1, (count, channels))


def _input_planes(x: Tensor) -> Iterator[tuple[int, Tensor]]:
    """The first tile's number and the (36, tiles, C) transformed input, a run of tiles at a time."""
    batch, height, width, channels = x.shape
    for run in tiles(batch * -(-height // _TILE) * -(-width // _TILE), _TILES_AT_ONCE):
        planes = _planes(0, x, run.stop - run.start, channels)
        _library.winograd_input.default(x, run.start, planes)
        yield run.start, planes


def convolve(
    maps: Sequence[Tensor], weight: Tensor, epilogue: Epilogue, wanted: Sequence[Tensor] = (), in_bfloat16: bool = False
) -> list[Tensor]:
    """See ``csrc/heads/winograd_conv.h``. ``wanted`` has an (N, H, W) mask for each map, or none."""
    scale, bias, relu = epilogue
    tiles = [F.max_pool2d(mask.float(), _TILE, ceil_mode=True).bool() for mask in wanted]
    return _library.winograd_conv.default(
        panels.dense(*maps), *panels.dense(weight, scale, bias), relu, in_bfloat16, tiles
    )


@operator("conv3x3")
def conv3x3(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """A convolution of an (N, H, W, C) map with an (O, C, 3, 3) ``weight``, at stride 1 and padding 1."""
    return convolve([x], weight, Epilogue(bias=bias))[0]


@operator("conv3x3_weight_grad")
def _weight_grad(grad: Tensor, x: Tensor) -> Tensor:
    outputs, channels = grad.shape[3], x.shape[3]
    total = scratch(2, x, 36, outputs, channels)
    for start, planes in _input_planes(x.contiguous()):
        upstream = _planes(1, x, planes.shape[1], outputs)
        _library.winograd_output_adjoint.default(grad, start, upstream)
        panels.transposed_product(upstream, planes, total, add=start > 0)
    filters = x.new_empty(outputs, 3, 3, channels)
    _library.winograd_filters_adjoint.default(total, filters)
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
