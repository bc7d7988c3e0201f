"""Matrix products on the fastest library at hand, and the tiles that keep them in cache."""

import functools
from collections.abc import Iterator

import torch
from torch import Tensor

_MIN_ONEDNN_ROWS = 32


@functools.cache
def prefers_onednn() -> bool:
    """Whether float32 products should go to oneDNN: MKL uses AVX-512 on Intel's processors only."""
    if not (torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"):
        return False
    # SSE4a is AMD's own extension. Older torch releases cannot tell, and oneDNN is fast on both makes.
    return not hasattr(torch.cpu, "get_capabilities") or bool(torch.cpu.get_capabilities().get("sse4a", True))


@functools.cache
def cpu_multiplies(dtype: torch.dtype) -> bool:
    """Whether this CPU has a fast product in ``dtype``. ATen's stand-in is far slower than float32."""
    if dtype not in (torch.bfloat16, torch.float16):
        return True
    if not torch.backends.mkldnn.is_available():
        return False
    if dtype == torch.float16:
        return torch.ops.mkldnn._is_mkldnn_fp16_supported()
    # On x86, oneDNN also offers an emulation of the instructions.
    emulated = torch.backends.cpu.get_cpu_capability().startswith("AVX") and not torch.cpu._is_avx512_bf16_supported()
    return torch.ops.mkldnn._is_mkldnn_bf16_supported() and not emulated


def _onednn_product(a: Tensor, b: Tensor) -> Tensor:
    # oneDNN takes either layout of its right operand, but copies a transposed left one: copy the smaller.
    if not a.is_contiguous() and b.numel() < a.numel():
        return torch.ops.mkldnn._linear_pointwise(b.T, a, None, "none", [], "").T
    return torch.ops.mkldnn._linear_pointwise(a, b.T, None, "none", [], "")


def multiply(a: Tensor, b: Tensor, out: Tensor, *, add: bool = False) -> Tensor:
    """Write ``a @ b`` to ``out``, or ``add`` it. All are matrices, or batches of them; ``out`` may be wider."""
    if a.ndim == 3 and len(a) == 1:
        multiply(a[0], b[0], out[0], add=add)
        return out
    if a.ndim == 3 and a.is_cpu and prefers_onednn():
        for operands in zip(a, b, out, strict=True):
            multiply(*operands, add=add)
        return out
    if a.is_cpu and not cpu_multiplies(a.dtype):
        a, b = a.float(), b.float()
    if a.is_cpu and a.dtype == torch.float32 and a.ndim == 2 and min(a.shape) >= _MIN_ONEDNN_ROWS and prefers_onednn():
        product = _onednn_product(a, b)
    elif out.dtype == a.dtype:
        return (out.addmm_ if a.ndim == 2 else out.baddbmm_)(a, b, beta=int(add))
    else:
        product = torch.matmul(a, b, out=a.new_empty(out.shape))
    return out.add_(product) if add else out.copy_(product)


def tiles(rows: int, limit: int) -> Iterator[slice]:
    """Split ``rows`` into runs of nearly equal length, at most ``limit`` each, the longest first."""
    count = -(-rows // limit)
    length = -(-rows // max(count, 1))
    return (slice(start, min(start + length, rows)) for start in range(0, rows, max(length, 1)))
