"""Norm, MLP and residual as one kernel on panels."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..autograd import differentiate, is_beyond_kernels, is_plain, is_recorded
from ..reference import flat_norm_mlp
from . import panels
from .scratch import CACHE_LINE, scratch, tile_rows, tiles

_MAX_REPEATED_CHANNELS = 128  # A narrower MLP's first product is large but cheap, so backward repeats it.
_library = torch.ops.mmcyclemlp_cpp


def norm_mlp(x: Tensor, tensors: Sequence[Any], eps: float, add_input: bool) -> Tensor:
    """``reference.norm_mlp``. ``tensors`` are the weights and biases of the norm and the two layers."""
    x, tensors = x.contiguous(), panels.dense(*tensors)
    if is_recorded(x, *tensors):
        return _NormMlp.apply(eps, add_input, x, *tensors)
    return _library.panel_mlp.default(tensors, eps, add_input, panels.in_bfloat16(), None, x)


class _NormMlp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, eps: float, add_input: bool, x: Tensor, *tensors: Tensor) -> Tensor:
        width, channels = tensors[2].shape
        count = -(-x.numel() // (channels * panels.size()))
        hidden = x.new_empty(count, width, panels.size()) if channels > _MAX_REPEATED_CHANNELS else None
        ctx.settings = eps, add_input
        ctx.save_for_backward(hidden, x, *tensors)
        return _library.panel_mlp.default(tensors, eps, add_input, False, hidden, x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        hidden, x, *tensors = ctx.saved_tensors
        needed = ctx.needs_input_grad[2:]
        if is_beyond_kernels(grad) or not is_plain(grad):
            return None, None, *differentiate(flat_norm_mlp, [x, *tensors], needed, grad, *ctx.settings)
        rows = grad.contiguous().flatten(0, -2)
        input_grad, *grads = _gradients(rows, x.flatten(0, -2), tensors, hidden, needed[3] or needed[5], *ctx.settings)
        return None, None, input_grad.view(x.shape), *grads, rows.sum(0) if needed[6] else None


def _gradients(
    grad: Tensor,
    x: Tensor,
    tensors: Sequence[Tensor],
    hidden: Tensor | None,
    train_weights: bool,
    eps: float,
    add_input: bool,
) -> list[Any]:
    """Those of the rows ``x``, the norm's weight and bias, the first layer's, and the second layer's weight."""
    gain, shift, weight1, bias1, weight2, _ = tensors
    operands = [gain, shift, weight1, bias1, panels.dense_matrices(weight1.T), panels.dense_matrices(weight2.T)]
    (width, channels), size = weight1.shape, panels.size()
    count = -(-len(x) // size)
    input_grad, sums = x.new_empty(x.shape), x.new_empty(count, 2 * channels + width)
    weight1_grad, transposed_grad = x.new_empty(weight1.shape), scratch(3, x, 1, *weight2.T.shape)
    for run in tiles(count, max(1, tile_rows(2 * width) // size)):
        rows = slice(run.start * size, run.stop * size)
        source, upstream = x[rows], grad[rows]
        normed = scratch(0, x, *source.shape)
        # The gap keeps the rows from falling into the same cache sets.
        activations, hidden_grad = (scratch(slot, x, width, rows.stop - rows.start + CACHE_LINE) for slot in (1, 2))
        outputs = [input_grad[rows], normed, activations, hidden_grad, sums[run]]
        saved = None if hidden is None else hidden[run]
        _library.panel_mlp_backward.default(upstream, source, operands, eps, add_input, saved, outputs)
        if train_weights:
            _library.panel_product.default(hidden_grad[:, : len(source)], normed, run.start > 0, weight1_grad)
            _library.panel_product.default(activations[:, : len(source)], upstream, run.start > 0, transposed_grad)
    gain_grad, shift_grad, bias1_grad = sums.sum(0).split([channels, channels, width])
    if not train_weights:
        return [input_grad, gain_grad, shift_grad, None, bias1_grad, None]
    weight2_grad = x.new_empty(weight2.shape)
    _library.transposed_copy.default(transposed_grad, weight2_grad)
    return [input_grad, gain_grad, shift_grad, weight1_grad, bias1_grad, weight2_grad]
