"""Float32 layers on the panels of ``csrc/panels.h``, which need an x86 processor."""

import functools
import sys
from collections.abc import Sequence

import torch
from torch import Tensor

from . import taps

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
    return size() * (torch.get_num_threads() - 1) + 1 if size() else sys.maxsize


def suit(backend: str, pixels: int, *tensors: Tensor | None) -> bool:
    """Whether the kernels can take these tensors, and have a panel of ``pixels`` for every thread."""
    return (
        backend == "cpp"
        and pixels >= _fewest_pixels()
        and all(t is None or (t.dtype == torch.float32 and t.is_cpu and t.numel() > 0) for t in tensors)
    )


def _dense(*tensors: Tensor | None) -> list[Tensor | None]:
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
    _library.panel_linear.default(x.contiguous(), table, stride, dense_matrices(weight), *_dense(bias, residual), out)
    return out


def mixer(
    x: Tensor, offsets: Sequence[Tensor | None], layers: Sequence[Tensor | None], fold: bool, residual: Tensor | None
) -> Tensor:
    """A whole mixer, from each branch's offsets and the ``layers`` that ``csrc/panel_mixer.h`` lists."""
    columns, out = taps.branch_columns(offsets, x.shape[3]), x.new_empty(x.shape)
    tables = [columns.taps, columns.merges] if fold else columns.branch_taps
    _library.panel_mixer.default(x.contiguous(), columns.offsets, _dense(*layers), fold, tables, *_dense(residual), out)
    return out


def saved_shape(pixels: int, channels: int, width: int) -> tuple[int, int, int]:
    """The shape in which ``mlp`` keeps its first product. A narrow MLP's is as quick to repeat as to store."""
    return -(-pixels // size()) if channels > _MAX_REPEATED_CHANNELS else 0, width, size()


def mlp(x: Tensor, layers: Sequence[Tensor], eps: float, add_input: bool, saved: Tensor, out: Tensor) -> None:
    """``reference.norm_mlp`` into ``out``. It fills ``saved``, unless that is empty."""
    _library.panel_mlp.default(x.contiguous(), _dense(*layers), eps, add_input, saved if saved.numel() else None, out)


def mlp_backward_layers(gain: Tensor, shift: Tensor, weight1: Tensor, bias1: Tensor, weight2: Tensor) -> list:
    """An MLP's layers as ``mlp_backward`` takes them."""
    return [*_dense(gain, shift, weight1, bias1), dense_matrices(weight1.T), dense_matrices(weight2.T)]


def mlp_backward(
    grad: Tensor, x: Tensor, layers: list, eps: float, add_input: bool, saved: Tensor, outputs: Sequence[Tensor]
) -> tuple[Tensor, Tensor]:
    """Fill the ``outputs`` that ``csrc/panel_mlp.h`` lists. Returns the gradients of the norm and the first bias."""
    channels = x.shape[1]
    sums = x.new_empty(-(-len(x) // size()), 2 * channels + saved.shape[1])
    _library.panel_mlp_backward.default(
        grad, x, layers, eps, add_input, saved if len(saved) else None, [*outputs, sums]
    )
    total = sums.sum(0)
    return total[: 2 * channels].view(2, channels), total[2 * channels :]
