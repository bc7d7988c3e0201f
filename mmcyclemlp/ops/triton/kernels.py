"""Launch the kernels of ``programs.py``. Tensors are contiguous, with the images first and the channels last."""

import functools
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..reference import Layer, wide_dtype
from . import programs

OPTIONS = {"num_warps": 8, "enable_fp_fusion": True}  # Triton warns that its default for fusion will change.
_VALUES_AT_ONCE = 2048  # Eight for each thread: one vector of half precision.


class _Tiling(NamedTuple):
    """A program takes ``block`` channels through ``steps`` runs of ``rows`` pixels."""

    images: int
    area: int
    tiles: int
    channels: int
    block: int
    rows: int
    steps: int

    def sums(self, like: Tensor, slots: int = 1) -> Tensor:
        return like.new_empty((self.images * self.tiles, slots, self.channels), dtype=wide_dtype(like))

    def launch(self, kernel: Any, x: Tensor, *arguments: Any, constants: tuple = ()) -> None:
        count = self.images * self.tiles * triton.cdiv(self.channels, self.block)
        shape = self.channels, _wide(x), self.block, self.rows, self.steps
        _launch(kernel, count, x, *arguments, self.area, self.tiles, *constants, *shape)


def _wide(x: Tensor) -> Any:
    return tl.float64 if x.dtype == torch.float64 else tl.float32


def _launch(kernel: Any, count: int, x: Tensor, *arguments: Any) -> None:
    with torch.cuda.device_of(x):
        kernel[(count,)](x, *arguments, **OPTIONS)


@functools.lru_cache(maxsize=1024)
def _tiling(shape: tuple[int, ...], by_image: bool, widest: int, pixels: int, values: int = _VALUES_AT_ONCE) -> _Tiling:
    """Blocks of at most ``widest`` channels, and programs of at least ``pixels`` pixels."""
    images = shape[0] if by_image else 1
    area = torch.Size(shape[:-1]).numel() // images
    block = triton.next_power_of_2(min(shape[-1], widest))
    rows = max(1, values // block)
    steps = max(1, pixels // rows)
    return _Tiling(images, area, triton.cdiv(area, rows * steps), shape[-1], block, rows, steps)


class Residual(NamedTuple):
    """What a half of a block does with its branch: ``add_input * x + scales * branch``."""

    add_input: bool = False
    scales: Tensor | None = None


def norm(x: Tensor, layer: Layer, eps: float, dtype: torch.dtype) -> Tensor:
    if layer.weight.shape != x.shape[-1:]:
        raise RuntimeError(f"A LayerNorm of {layer.weight.shape[0]} channels cannot take the shape {tuple(x.shape)}")
    normed = torch.empty_like(x, dtype=dtype)
    _tiling(x.shape, False, x.shape[-1], 1).launch(programs.norm, x, *layer, normed, eps)
    return normed


def finish(product: Tensor, x: Tensor, bias: Tensor | None, residual: Residual) -> Tensor:
    """A half's result, from its input and its last product, which is already scaled."""
    add_input, scales = residual
    out = torch.empty_like(x, dtype=torch.promote_types(x.dtype, product.dtype) if add_input else product.dtype)
    tiling = _tiling(x.shape, scales is not None, 128, 1)
    tiling.launch(programs.finish, product.view(x.shape), x if add_input else None, bias, scales, out)
    return out


def norm_backward(
    grad: Tensor,
    x: Tensor,
    layer: Layer,
    eps: float,
    out_grad: Tensor | None = None,
    residual: Residual = Residual(),
    normed: Tensor | None = None,
) -> tuple[Tensor, ...]:
    """The gradients of ``x``, the norm's weight and bias, and ``finish``'s bias. It refills ``normed``."""
    add_input, scales = residual
    pixels, values = 32 if x.shape[-1] > 128 else 128, _VALUES_AT_ONCE // 2  # Its three sums take many registers.
    tiling = _tiling(x.shape, scales is not None, x.shape[-1], pixels, values)
    input_grad, sums = torch.empty_like(x), tiling.sums(x, 3)
    arguments = x, *layer, out_grad, scales, input_grad, normed, sums, eps
    tiling.launch(programs.norm_backward, grad, *arguments, constants=(add_input,))
    return input_grad, *sums.sum(0).unbind()


def spread(
    x: Tensor, offsets: Tensor, span: int, scales: Tensor | None = None, with_means: bool = False
) -> tuple[Tensor, Any]:
    """The (N, H * W, B * span) shifted copies of a map and, if asked for, their (N, B * span) means."""
    images, height, width, channels = x.shape
    out = x.new_empty((images, height * width, offsets.shape[0] * span))
    tiling = _tiling(out.shape, True, 64, 128)
    sums = tiling.sums(x) if with_means else None
    tiling.launch(programs.spread, x, offsets, scales, out, sums, height, width, constants=(channels, span))
    return out, None if sums is None else sums.view(images, tiling.tiles, -1).sum(1)


def collect(grad: Tensor, mean_grads: Tensor | None, offsets: Tensor, scales: Tensor | None, like: Tensor) -> Tensor:
    """The gradient of the map, ``like``, that ``spread`` took."""
    out, copies = torch.empty_like(like), offsets.shape[0]
    constants = copies, grad.shape[-1] // copies
    tiling = _tiling(out.shape, True, 64, 1)
    tiling.launch(programs.collect, grad, mean_grads, offsets, scales, out, *out.shape[1:3], constants=constants)
    return out


def _by_sample(rows: Tensor, scales: Tensor | None) -> tuple[int, ...]:
    images = 1 if scales is None else scales.shape[0]
    return images, rows.shape[0] // images, rows.shape[1]


def gelu(hidden: Tensor, bias: Tensor, scales: Tensor | None, out: Tensor) -> Tensor:
    """``scales * gelu(hidden + bias)`` of a matrix. ``out`` may be ``hidden``."""
    _tiling(_by_sample(hidden, scales), True, 128, 1).launch(programs.gelu, hidden, bias, scales, out, None, None, None)
    return out


def gelu_backward(grad: Tensor, hidden: Tensor, bias: Tensor, scales: Tensor | None) -> tuple[Tensor, Tensor]:
    """Turn ``grad`` into the gradient of ``hidden``. Returns ``gelu``'s result again, and the bias's gradient."""
    tiling = _tiling(_by_sample(hidden, scales), True, 128, 128)
    out, sums = torch.empty_like(hidden), tiling.sums(hidden)
    tiling.launch(programs.gelu, hidden, bias, scales, out, grad, grad, sums)
    return out, sums.sum((0, 1))


def gated_weights_backward(grad: Tensor, weights: Tensor, gates: Tensor) -> tuple[Tensor, Tensor]:
    """The gradients of the (C, B * span) ``weights`` and the (N, C, B) ``gates``, from that of their products."""
    images, channels, copies = gates.shape
    weight_grad, gate_grads, span = torch.empty_like(weights), torch.empty_like(gates), weights.shape[1] // copies
    constants = channels, copies, span, _wide(grad), triton.next_power_of_2(span)
    arguments = weights, gates, weight_grad, gate_grads, images
    _launch(programs.gated_weights_backward, channels * copies, grad, *arguments, *constants)
    return weight_grad, gate_grads


def focal_loss(logits: Tensor, labels: Tensor, weights: Tensor, alpha: float, gamma: float, grad: Any = None) -> Tensor:
    """The summed loss of (rows, classes) logits or, given its ``grad``, their gradient."""
    tiling = _tiling(logits.shape, False, 32, 256)
    out = tiling.sums(logits) if grad is None else torch.empty_like(logits)
    tiling.launch(programs.focal_loss, logits, labels, weights, grad, out, alpha, gamma)
    return out.sum() if grad is None else out
