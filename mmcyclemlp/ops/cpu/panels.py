"""Float32 layers on the panels of ``csrc/panels.h``, which need an x86 processor.

A panel is 32 or 64 pixels, transposed so that each channel is a row. A thread takes one through a whole layer.
"""

import functools
import sys

import torch
from torch import Tensor

from .products import cpu_multiplies, multiply, prefers_onednn

_library = torch.ops.mmcyclemlp_cpp


@torch.compiler.assume_constant_result
def size() -> int:
    """The pixels in a panel, or 0 if this machine has no kernel for them."""
    return _size()


@functools.cache
def _size() -> int:
    has_kernel = torch.backends.mkldnn.is_available()
    return {"AVX2": 32, "AVX512": 64}.get(torch.backends.cpu.get_cpu_capability(), 0) if has_kernel else 0


@torch.compiler.assume_constant_result
def _fewest_pixels() -> int:
    return size() // 2 * (torch.get_num_threads() - 1) + 1 if size() else sys.maxsize


def can_take(pixels: int, *tensors: Tensor | None) -> bool:
    """Whether the kernels take these tensors, and have half a panel of ``pixels`` for every thread."""
    for tensor in tensors:
        if tensor is not None and not (tensor.dtype is torch.float32 and tensor.is_cpu and tensor.numel()):
            return False
    return pixels >= _fewest_pixels()


def uses_bfloat16() -> bool:
    """Whether products round their operands to bfloat16 now. Without the instructions, float32 is faster."""
    asked = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") == torch.bfloat16
    return asked and cpu_multiplies(torch.bfloat16)


def dense(*tensors: Tensor | None) -> list[Tensor | None]:
    """Contiguous tensors, as the kernels take them."""
    return [t if t is None else t.contiguous() for t in tensors]


def dense_matrices(matrices: Tensor) -> Tensor:
    """``matrices.contiguous()``, for one or a batch."""
    if matrices.is_contiguous() or not matrices.mT.is_contiguous():
        return matrices.contiguous()
    out = matrices.new_empty(matrices.shape)
    _library.transposed_copy.default(matrices.mT, out)
    return out


def linear(
    x: Tensor,
    table: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    out: Tensor,
    stride: int = 1,
    in_bfloat16: bool = False,
) -> Tensor:
    """The product of ``csrc/panel_linear.h``, into ``out``."""
    layer = dense_matrices(weight), *dense(bias, residual)
    _library.panel_linear.default(x.contiguous(), table, stride, *layer, in_bfloat16, out)
    return out


def transposed_product(
    left: Tensor, right: Tensor, out: Tensor, *, add: bool = False, in_bfloat16: bool = False
) -> None:
    """Write ``left.mT @ right`` to ``out``, or ``add`` it. All are matrices, or batches of them."""
    if prefers_onednn() or in_bfloat16:
        _library.transposed_product.default(
            *(t if t.ndim == 3 else t[None] for t in (left, right)), add, in_bfloat16, out
        )
    else:  # MKL reads a transposed operand in place.
        multiply(left.mT, right, out, add=add)
