"""Ops for stock necks, heads and losses. Each ``can_*`` says whether to use its op on an input."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .autograd import call, is_plain
from .backends import BACKENDS, backend_for
from .cpu.heads import chunked, resized_scores, winograd
from .cpu.heads.chunked import chunked_sum
from .cpu.heads.resized_scores import best_classes, cross_entropy, resizing
from .cpu.heads.roi_align import roi_align
from .cpu.products import prefers_onednn
from .reference import Layer

__all__ = ["best_classes", "chunked_sum", "cross_entropy", "resizing", "roi_align"]


def has_kernels(x: Tensor) -> bool:
    return backend_for(x) == "cpp" and x.dtype != torch.float64


def can_resize_scores(scores: Tensor) -> bool:
    """For ``best_classes`` and ``cross_entropy``."""
    fits = scores.numel() > 0 and max(scores.shape[2:]) <= resized_scores.MAX_SIDE
    return has_kernels(scores) and is_plain(scores) and fits


def can_chunk(logits: Tensor) -> bool:
    """For ``chunked_sum`` of (rows, classes) logits."""
    in_training = has_kernels(logits) and logits.requires_grad and logits.dtype == torch.float32
    return in_training and logits.ndim == 2 and len(logits) > chunked.rows_at_once(logits)


def can_sum_focal_loss(logits: Tensor) -> bool:
    """For ``focal_loss``."""
    return logits.ndim == 2 and backend_for(logits) == "triton"


def focal_loss(logits: Tensor, labels: Tensor, weights: Tensor, alpha: float, gamma: float) -> Tensor:
    """``reference.focal_loss``, as one kernel each way."""
    return BACKENDS["triton"].focal_loss(logits, labels, weights, alpha, gamma)


def _is_float32_work(x: Tensor, weight: Tensor) -> bool:
    return has_kernels(x) and x.dtype == weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")


def conv3x3(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """``F.conv2d(x, weight, bias, padding=1)`` for a 3x3 filter, by Winograd's method where that is faster."""
    is_channels_last = x.ndim == 4 and x.is_contiguous(memory_format=torch.channels_last)
    if not (is_channels_last and _is_float32_work(x, weight) and winograd.is_faster(x, weight)):
        return F.conv2d(x, weight, bias, padding=1)
    return call(winograd.conv3x3, x.permute(0, 2, 3, 1), weight, bias).permute(0, 3, 1, 2)


def wide_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """``F.linear``, by our product where torch's leaves AVX-512 unused."""
    if not (x.ndim == 2 and _is_float32_work(x, weight) and is_plain(x, weight) and prefers_onednn()):
        return F.linear(x, weight, bias)
    return BACKENDS["cpp"].linear(x, Layer(weight, bias))
