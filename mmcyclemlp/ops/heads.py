"""Ops for stock necks, heads and losses. Each ``can_*`` says whether to use its op on an input."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
import torch.nn.functional as F
from torch import Tensor

from .autograd import call, is_plain
from .backends import BACKENDS, backend_for
from .cpu import panels
from .cpu.heads import chunked, resized_scores, winograd
from .cpu.heads.chunked import chunked_sum
from .cpu.heads.resized_scores import best_classes, cross_entropy, resizing
from .cpu.heads.roi_align import roi_align
from .cpu.heads.winograd import Epilogue
from .cpu.products import has_matrix_units, prefers_onednn
from .reference import Layer

__all__ = ["Epilogue", "best_classes", "chunked_sum", "cross_entropy", "resizing", "roi_align"]


def has_kernels(x: Tensor) -> bool:
    return backend_for(x) == "cpp" and x.dtype != torch.float64


@contextmanager
def recycling(like: Tensor) -> Iterator[None]:
    """Inside the block, this thread's large tensors reuse freed memory. Up to 512 MB of it stays for the next time."""
    if not has_kernels(like):
        yield
        return
    was_on = torch.ops.mmcyclemlp_cpp.recycle_tensors(True)
    try:
        yield
    finally:
        torch.ops.mmcyclemlp_cpp.recycle_tensors(was_on)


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


def can_convolve(x: Tensor, weight: Tensor) -> bool:
    """Whether Winograd's method is the fastest way. Under autocast too, except on AMX's processors."""
    is_channels_last = x.ndim == 4 and x.is_contiguous(memory_format=torch.channels_last)
    if not (is_channels_last and has_kernels(x) and weight.dtype == torch.float32 and winograd.is_faster(x, weight)):
        return False
    return is_plain(x) and not has_matrix_units() if torch.is_autocast_enabled("cpu") else x.dtype == torch.float32


def conv3x3(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """``F.conv2d(x, weight, bias, padding=1)`` for a 3x3 filter, by Winograd's method where that is faster."""
    if not can_convolve(x, weight):
        return F.conv2d(x, weight, bias, padding=1)
    return call(winograd.conv3x3, x.permute(0, 2, 3, 1).float(), weight, bias).permute(0, 3, 1, 2)


def is_inference(*tensors: Tensor | None) -> bool:
    """Whether neither autograd nor a tracer needs to see an op on ``tensors``."""
    return not torch.is_grad_enabled() and is_plain(*tensors) and not torch.jit.is_tracing()


def convolve_maps(
    maps: Sequence[Tensor], weight: Tensor, epilogue: Epilogue, wanted: Sequence[Tensor] = ()
) -> list[Tensor]:
    """``conv3x3`` and its ``epilogue`` for each map, in inference. Outside the (N, H, W) ``wanted``, it may give 0."""
    found = winograd.convolve(
        [x.permute(0, 2, 3, 1).float() for x in maps], weight, epilogue, wanted, panels.uses_bfloat16()
    )
    return [x.permute(0, 3, 1, 2) for x in found]


def conv1x1(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """``F.conv2d`` for a 1x1 filter. In inference, our product reads the filters in place."""
    is_channels_last = x.ndim == 4 and x.is_contiguous(memory_format=torch.channels_last)
    is_ours = is_channels_last and has_kernels(x) and is_inference(x, weight, bias)
    if not (is_ours and panels.can_take(x.numel() // x.shape[1], x, weight, bias)):
        return F.conv2d(x, weight, bias)
    return BACKENDS["cpp"].linear(x.permute(0, 2, 3, 1), Layer(weight.flatten(1), bias)).permute(0, 3, 1, 2)


def wide_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """``F.linear``, by our product where torch's leaves AVX-512 unused."""
    if not (x.ndim == 2 and _is_float32_work(x, weight) and is_plain(x, weight) and prefers_onednn()):
        return F.linear(x, weight, bias)
    return BACKENDS["cpp"].linear(x, Layer(weight, bias))
