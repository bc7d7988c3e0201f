"""What a segmenter wants of its (N, C, h, w) scores once they are resized, on the CPU and without resizing them."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...autograd import differentiate, is_beyond_kernels

MAX_SIDE = 1024  # The matrices grow with its square.
_library = torch.ops.mmcyclemlp_cpp


def resizing(before: int, steps: Sequence[int | slice], align_corners: bool) -> Tensor:
    """The (after, before) matrix that takes an axis through ``steps``: linear resizings to a length, and crops."""
    matrix = torch.eye(before, dtype=torch.float32, device="cpu")[None]
    for step in steps:
        if isinstance(step, slice):
            matrix = matrix[..., step]
        else:
            matrix = F.interpolate(matrix, step, mode="linear", align_corners=align_corners)
    return matrix[0].T.contiguous()


def _channels_last(scores: Tensor) -> Tensor:
    return scores.permute(0, 2, 3, 1).float().contiguous()


def best_classes(scores: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """The (N, H, W) argmax of the scores, resized by two matrices from ``resizing``."""
    out = scores.new_empty(len(scores), len(rows), len(columns), dtype=torch.int32)
    _library.resized_labels.default(_channels_last(scores.detach()), rows, columns, out)
    return out


def _specification(scores: Tensor, rows: Tensor, columns: Tensor, labels: Tensor, ignore_index: int) -> Tensor:
    resized = rows @ scores.permute(0, 3, 1, 2) @ columns.T
    return F.cross_entropy(resized, labels, ignore_index=ignore_index, reduction="sum")


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
        slopes, totals = torch.zeros_like(scores), scores.new_zeros(len(scores), len(rest[0]), 2, dtype=torch.float64)
        _library.resized_cross_entropy.default(scores, *rest, slopes, totals)
        loss, right = (total.float() for total in totals.sum((0, 1)))
        *tensors, ctx.ignore_index = rest
        ctx.save_for_backward(slopes, scores, *tensors)
        ctx.mark_non_differentiable(right)
        return loss, right

    @staticmethod
    def backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        slopes, *tensors = ctx.saved_tensors
        if is_beyond_kernels(grad):
            return differentiate(_specification, [*tensors, ctx.ignore_index], ctx.needs_input_grad, grad)
        return slopes * grad, None, None, None, None


def cross_entropy(scores: Tensor, labels: Tensor, ignore_index: int, align_corners: bool) -> tuple[Tensor, Tensor]:
    """The summed loss at the size of the (N, H, W) ``labels``, and the count of pixels whose best class is right."""
    sides = zip(scores.shape[2:], labels.shape[1:], strict=True)
    matrices = [resizing(before, [after], align_corners) for before, after in sides]
    return _CrossEntropy.apply(_channels_last(scores), *matrices, labels.long().contiguous(), ignore_index)
