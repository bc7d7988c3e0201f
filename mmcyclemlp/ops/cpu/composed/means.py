"""The spatial means of shifted copies of a map, without making the copies."""

import torch
from torch import Tensor

from ... import reference
from ...autograd import operator, register_gradient
from .. import kernels


@operator("shifted_means")
def shifted_means(x: Tensor, offsets: Tensor) -> Tensor:
    """See ``reference.shifted_means``."""
    sums = kernels.shifted_sums(x.contiguous(), offsets)
    return sums.div_(x.shape[1] * x.shape[2]).to(x.dtype)


def _stays_inside(size: int, offsets: Tensor) -> Tensor:
    """(B, size, C): whether each position is still on the map after the (B, C) shifts."""
    target = torch.arange(size, device=offsets.device)[:, None] - offsets[:, None]
    return (target >= 0) & (target < size)


def _gradient(grad: Tensor, needed: list[bool], x: Tensor, offsets: Tensor) -> list[Tensor]:
    _, height, width, _ = x.shape
    rows = (grad[:, :, None] / (height * width) * _stays_inside(height, offsets[..., 0]))[:, :, :, None]
    columns = _stays_inside(width, offsets[..., 1]).to(grad.dtype)
    total = rows[:, 0] * columns[0]
    for branch in range(1, len(offsets)):
        total.addcmul_(rows[:, branch], columns[branch])
    return [total]


shifted_means.register_fake(lambda x, offsets: x.new_empty(x.shape[0], *offsets.shape[:2]))
register_gradient(shifted_means, _gradient, reference.shifted_means)
