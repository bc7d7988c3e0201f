"""Float32 layers on the panels of ``csrc/panels.h``, which need an x86 processor."""

import functools
import sys
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ..fused.products import cpu_multiplies, multiply, prefers_onednn, tiles
from ..fused.scratch import CACHE_LINE, scratch

Step = Callable[[Tensor], Tensor]

_MAX_REPEATED_CHANNELS = 128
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


def suit(backend: str, pixels: int, *tensors: Tensor | None) -> bool:
    """Whether the kernels can take these tensors, and have half a panel of ``pixels`` for every thread."""
    return (
        backend == "cpp"
        and pixels >= _fewest_pixels()
        and all(t is None or (t.dtype == torch.float32 and t.is_cpu and t.numel() > 0) for t in tensors)
    )


def take_autocast(*tensors: Tensor | None) -> bool:
    """Whether ``tensors`` may stay as they are under autocast, since panels round a product's operands themselves."""
    return size() > 0 and all(t is None or (t.is_cpu and t.dtype in (torch.float32, torch.int64)) for t in tensors)


def are_rounded() -> bool:
    """Whether products are in bfloat16 now. Without the instructions, float32 is faster."""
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
) -> Tensor:
    """``reference.shift_linear`` into ``out``, with a ``table`` of taps for the offsets."""
    layer = dense_matrices(weight), *dense(bias, residual)
    _library.panel_linear.default(x.contiguous(), table, stride, *layer, are_rounded(), out)
    return out


def transposed_product(left: Tensor, right: Tensor, out: Tensor, *, add: bool = False) -> None:
    """Write ``left.mT @ right`` to ``out``, or ``add`` it. All are matrices, or batches of them."""
    if prefers_onednn():
        _library.transposed_product.default(*(t if t.ndim == 3 else t[None] for t in (left, right)), add, out)
    else:  # MKL reads a transposed operand in place.
        multiply(left.mT, right, out, add=add)


def saved_shape(pixels: int, channels: int, width: int) -> tuple[int, int, int]:
    """The shape in which ``mlp`` keeps its first product. A narrow MLP's is large but cheap, so it is repeated."""
    return -(-pixels // size()) if channels > _MAX_REPEATED_CHANNELS else 0, width, size()


def mlp(layers: Sequence[Tensor], eps: float, add_input: bool, saved: Tensor | None = None) -> Step:
    """``reference.norm_mlp``, as a function of a contiguous input. It fills ``saved``."""
    return functools.partial(_library.panel_mlp.default, dense(*layers), eps, add_input, are_rounded(), saved)


def mlp_backward(
    grad: Tensor,
    x: Tensor,
    layers: Sequence[Tensor],
    eps: float,
    add_input: bool,
    saved: Tensor,
    train_weights: bool,
    tile: int,
    grads: Sequence[Tensor],
) -> None:
    """Fill the gradients of the rows ``x``, the norm, weight1, bias1 and weight2, about ``tile`` rows at a time."""
    gain, shift, weight1, bias1, weight2 = layers
    operands = [*dense(gain, shift, weight1, bias1), dense_matrices(weight1.T), dense_matrices(weight2.T)]
    (width, channels), count = weight1.shape, -(-len(x) // size())
    input_grad, norm_grads, weight1_grad, bias1_grad, weight2_grad = grads
    sums, transposed_grad = x.new_empty(count, 2 * channels + width), scratch(3, x, 1, *weight2.T.shape)
    for run in tiles(count, max(1, tile // size())):
        rows = slice(run.start * size(), run.stop * size())
        source, upstream = x[rows], grad[rows]
        normed = scratch(0, x, *source.shape)
        # The gap keeps the rows from falling into the same cache sets.
        active, delta = (scratch(slot, x, width, rows.stop - rows.start + CACHE_LINE) for slot in (1, 2))
        outputs = [input_grad.view(x.shape)[rows], normed, active, delta, sums[run]]
        kept = saved[run] if len(saved) else None
        _library.panel_mlp_backward.default(upstream, source, operands, eps, add_input, kept, outputs)
        if train_weights:
            _library.panel_product.default(delta[:, : len(source)], normed, run.start > 0, weight1_grad)
            _library.panel_product.default(active[:, : len(source)], upstream, run.start > 0, transposed_grad)
    if train_weights:
        _library.transposed_copy.default(transposed_grad, weight2_grad)
    else:
        weight1_grad.zero_()
        weight2_grad.zero_()
    total = sums.sum(0)
    norm_grads.copy_(total[: 2 * channels].view(2, channels))
    bias1_grad.copy_(total[2 * channels :])
