"""Norm, MLP and residual as one kernel on panels."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..autograd import Fused
from ..reference import flat_norm_mlp
from . import panels
from .scratch import CACHE_LINE, scratch, tile_rows, tiles

_MAX_REPEATED_CHANNELS = 128  # A narrower MLP's first product is large but cheap, so backward repeats it.
_library = torch.ops.mmcyclemlp_cpp


class _Settings(NamedTuple):
    eps: float
    add_input: bool
    in_bfloat16: bool


def norm_mlp(x: Tensor, tensors: Sequence[Any], eps: float, add_input: bool) -> Tensor:
    """``reference.norm_mlp``. ``tensors`` are the weights and biases of the norm and the two layers."""
    return _MLP.run(_Settings(eps, add_input, panels.uses_bfloat16()), x, tensors)


def _forward(settings: _Settings, x: Tensor, tensors: Sequence[Tensor], for_backward: bool) -> tuple[Tensor, list[Any]]:
    (width, channels), hidden = tensors[2].shape, None
    if for_backward and channels > _MAX_REPEATED_CHANNELS:
        hidden = x.new_empty(-(-x.numel() // (channels * panels.size())), width, panels.size())
    return _library.panel_mlp.default(tensors, *settings, hidden, x), [hidden]


def _backward(
    settings: _Settings,
    maps: Tensor,
    tensors: Sequence[Tensor],
    saved: Sequence[Any],
    grad: Tensor,
    train_weights: bool,
) -> list[Tensor | None]:
    x, grad, (hidden,), (eps, add_input, in_bfloat16) = maps.flatten(0, -2), grad.flatten(0, -2), saved, settings
    gain, shift, weight1, bias1, weight2, _ = tensors
    operands = [gain, shift, weight1, bias1, panels.dense_matrices(weight1.T), panels.dense_matrices(weight2.T)]
    (width, channels), size = weight1.shape, panels.size()
    count = -(-len(x) // size)
    input_grad, sums = x.new_empty(x.shape), x.new_empty(count, 2 * channels + width)
    weight1_grad, transposed_grad = x.new_empty(weight1.shape), scratch(3, x, 1, *weight2.T.shape)
    operand = x.new_empty(0, dtype=torch.bfloat16 if in_bfloat16 else x.dtype)
    for run in tiles(count, max(1, tile_rows(width * operand.element_size() // 2) // size)):
        rows = slice(run.start * size, run.stop * size)
        source, upstream = x[rows], grad[rows]
        normed = scratch(0, x, *source.shape)
        # The gap keeps the rows from falling into the same cache sets.
        length = rows.stop - rows.start + CACHE_LINE * 4 // operand.element_size()
        activations, hidden_grad = (scratch(slot, operand, width, length) for slot in (1, 2))
        if in_bfloat16:  # Products read on to the end of the last panel.
            activations[:, len(source) :] = hidden_grad[:, len(source) :] = 0
        outputs = [input_grad[rows], normed, activations, hidden_grad, sums[run]]
        product = None if hidden is None else hidden[run]
        _library.panel_mlp_backward.default(upstream, source, operands, eps, add_input, product, outputs)
        if train_weights:
            _library.panel_product.default(hidden_grad[:, : len(source)], normed, run.start > 0, weight1_grad)
            _library.panel_product.default(activations[:, : len(source)], upstream, run.start > 0, transposed_grad)
    gain_grad, shift_grad, bias1_grad = sums.sum(0).split([channels, channels, width])
    if not train_weights:
        return [input_grad.view(maps.shape), gain_grad, shift_grad, None, None, None, None]
    weight2_grad = x.new_empty(weight2.shape)
    _library.transposed_copy.default(transposed_grad, weight2_grad)
    return [input_grad.view(maps.shape), gain_grad, shift_grad, weight1_grad, bias1_grad, weight2_grad, grad.sum(0)]


_MLP = Fused(_forward, _backward, lambda settings, x, tensors: flat_norm_mlp(x, *tensors, *settings[:2]))
