"""The small C++ kernels, for contiguous tensors of any floating-point type."""

import torch
from torch import Tensor

from ..reference import wide_dtype

_MAX_CHUNKS = 64
_library = torch.ops.mmcyclemlp_cpp


def norm(x: Tensor, weight: Tensor, bias: Tensor | None, eps: float, out: Tensor) -> None:
    _library.norm.default(x, weight, bias, eps, out)


def gelu(hidden: Tensor, bias: Tensor, out: Tensor) -> None:
    """``gelu(hidden + bias)``. ``out`` may be ``hidden``."""
    _library.gelu.default(hidden, bias, out)


def _chunk_sums(x: Tensor, *shape: int) -> Tensor:
    chunks = min(_MAX_CHUNKS, 2 * (1 + len(x) // 64))
    return x.new_zeros(chunks, *shape, dtype=wide_dtype(x))


def norm_backward(
    grad: Tensor, x: Tensor, weight: Tensor, eps: float, out: Tensor, residual: Tensor | None = None
) -> Tensor:
    """Write the input's gradient to ``out``; return those of weight and bias as (2, C)."""
    sums = _chunk_sums(x, 2, x.shape[1])
    _library.norm_backward.default(grad, x, weight, eps, residual, out, sums)
    return sums.sum(0)


def gelu_backward(grad: Tensor, hidden: Tensor, bias: Tensor, out: Tensor) -> Tensor:
    """Scale ``grad`` by the derivative, write the activation to ``out``, and return the bias's gradient."""
    sums = _chunk_sums(hidden, hidden.shape[1])
    _library.gelu_backward.default(grad, hidden, bias, out, sums)
    return sums.sum(0)
