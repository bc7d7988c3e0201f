"""Matrix products on the fastest library at hand."""

import functools

import torch
from torch import Tensor

from ...compat.torch_internals import has_onednn_product, onednn_multiplies, onednn_product

_MIN_ONEDNN_ROWS = 32


@functools.cache
def prefers_onednn() -> bool:
    """Whether float32 products should go to oneDNN: MKL uses AVX-512 on Intel's processors only."""
    if not (
        torch.backends.mkldnn.is_available()
        and has_onednn_product()
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
    ):
        return False
    # SSE4a is AMD's own extension. Older torch releases cannot tell, and oneDNN is fast on both makes.
    return not hasattr(torch.cpu, "get_capabilities") or bool(torch.cpu.get_capabilities().get("sse4a", True))


@functools.cache
def cpu_multiplies(dtype: torch.dtype) -> bool:
    """Whether this CPU has a fast product in ``dtype``. ATen's stand-in is far slower than float32."""
    if dtype not in (torch.bfloat16, torch.float16):
        return True
    return torch.backends.mkldnn.is_available() and onednn_multiplies(dtype)


@functools.cache
def has_matrix_units() -> bool:
    """Whether this CPU has Intel's AMX, whose bfloat16 products are many times as fast as float32's."""
    return hasattr(torch.cpu, "get_capabilities") and bool(torch.cpu.get_capabilities().get("amx_bf16"))


def _in_onednn(a: Tensor, b: Tensor) -> Tensor:
    # oneDNN takes either layout of its right operand, but copies a transposed left one: copy the smaller.
    if not a.is_contiguous() and b.numel() < a.numel():
        return onednn_product(b.T, a).T
    return onednn_product(a, b.T)


def _in_torch(a: Tensor, b: Tensor, out: Tensor, add: bool) -> Tensor:
    if out.dtype == a.dtype:
        return (out.addmm_ if a.ndim == 2 else out.baddbmm_)(a, b, beta=int(add))
    product = torch.matmul(a, b, out=a.new_empty(out.shape))
    return out.add_(product) if add else out.copy_(product)


def multiply(a: Tensor, b: Tensor, out: Tensor, *, add: bool = False) -> Tensor:
    """Write ``a @ b`` to ``out``, or ``add`` it. All are matrices, or batches of them; ``out`` may be wider."""
    if a.ndim == 3 and (len(a) == 1 or prefers_onednn()):
        for operands in zip(a, b, out, strict=True):
            multiply(*operands, add=add)
        return out
    if not cpu_multiplies(a.dtype):
        a, b = a.float(), b.float()
    if not (a.dtype == torch.float32 and a.ndim == 2 and min(a.shape) >= _MIN_ONEDNN_ROWS and prefers_onednn()):
        return _in_torch(a, b, out, add)
    return out.add_(_in_onednn(a, b)) if add else out.copy_(_in_onednn(a, b))
