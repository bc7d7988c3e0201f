"""Norm, MLP and residual, tile by tile. At most the input and the first product are saved for backward."""

from typing import Any

import torch
from torch import Tensor

from ... import reference
from ...autograd import call, operator, register_autocast, register_gradient
from ...reference import wide_dtype
from .. import kernels
from ..products import multiply
from ..scratch import scratch, tile_rows, tiles
from .norm import as_rows, widened


def _empty_outputs(x: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    _, _, weight1, _, weight2, _, _, add_input, for_backward = rest
    hidden = weight1.new_empty(x.numel() // x.shape[-1] if for_backward else 0, weight1.shape[0])
    dtype = torch.promote_types(x.dtype, weight2.dtype) if add_input else weight2.dtype
    return x.new_empty(*x.shape[:-1], weight2.shape[0], dtype=dtype), hidden


@operator("norm_mlp")
def norm_mlp(
    x: Tensor,
    norm_weight: Tensor,
    norm_bias: Tensor,
    weight1: Tensor,
    bias1: Tensor,
    weight2: Tensor,
    bias2: Tensor,
    eps: float,
    add_input: bool,
    for_backward: bool,
) -> tuple[Tensor, Tensor]:
    """See ``reference.norm_mlp``. With ``for_backward``, the second output is the first product."""
    width = weight1.shape[0]
    layers = (norm_weight, norm_bias, weight1, bias1, weight2, bias2)
    out, hidden = _empty_outputs(x, *layers, eps, add_input, for_backward)
    flat, flat_out = as_rows(x), as_rows(out)
    gain, shift, bias1 = widened(norm_weight, x), widened(norm_bias, x), bias1.contiguous()
    for rows in tiles(len(flat), tile_rows(width)):
        source, target = flat[rows], flat_out[rows]
        normed, activations = scratch(0, x, *source.shape), scratch(1, hidden, len(source), width)
        kernels.norm(source, gain, shift, eps, normed)
        product = multiply(normed.to(weight1.dtype), weight1.T, hidden[rows] if for_backward else activations)
        kernels.gelu(product, bias1, activations)
        if add_input:
            torch.add(source, bias2, out=target)
        else:
            target.copy_(bias2)
        multiply(activations, weight2.T, target, add=True)
    return out, hidden


def _empty_grads(grad: Tensor, hidden: Tensor, x: Tensor, *rest: Any) -> list[Tensor]:
    """Gradients of the input, the norm's two parameters, weight1, bias1 and weight2."""
    channels, width, outputs = x.shape[-1], hidden.shape[1], grad.shape[-1]
    shapes = [(2, channels), (width, channels), (width,), (outputs, width)]
    return [x.new_empty(x.shape), *(x.new_empty(shape, dtype=wide_dtype(x)) for shape in shapes)]


@operator("norm_mlp_backward")
def _backward(
    grad: Tensor,
    hidden: Tensor,
    x: Tensor,
    norm_weight: Tensor,
    norm_bias: Tensor,
    weight1: Tensor,
    bias1: Tensor,
    weight2: Tensor,
    eps: float,
    add_input: bool,
    train_weights: bool,
) -> list[Tensor]:
    width = len(weight1)
    grads = _empty_grads(grad, hidden, x)
    flat, flat_grad, input_grad = as_rows(x), as_rows(grad), as_rows(grads[0])
    gain, shift, bias1 = widened(norm_weight, x), widened(norm_bias, x), bias1.contiguous()
    norm_grads, weight1_grad, bias1_grad, weight2_grad = (total.zero_() for total in grads[1:])
    for rows in tiles(len(flat), tile_rows(2 * width)):
        source, upstream = flat[rows], flat_grad[rows].to(hidden.dtype)
        normed, activations = scratch(0, x, *source.shape), scratch(1, hidden, len(source), width)
        hidden_grad = multiply(upstream, weight2, scratch(2, hidden, len(source), width))
        bias1_grad += kernels.gelu_backward(hidden_grad, hidden[rows], bias1, activations)
        if train_weights:
            kernels.norm(source, gain, shift, eps, normed)
            multiply(upstream.T, activations, weight2_grad, add=True)
            multiply(hidden_grad.T, normed.to(hidden_grad.dtype), weight1_grad, add=True)
        norm_grads += kernels.norm_backward(multiply(hidden_grad, weight1, normed), source, gain, eps, input_grad[rows])
        if add_input:
            input_grad[rows].add_(flat_grad[rows])
    return grads


def _gradient(grad: Tensor, needed: list[bool], *values: Any) -> list[Tensor | None]:
    *tensors, _, eps, add_input, _, hidden = values
    grad = grad.contiguous()
    train_weights = needed[3] or needed[5]
    input_grad, norm_grads, *others = call(_backward, grad, hidden, *tensors, eps, add_input, train_weights)
    return [input_grad, *norm_grads, *others, grad.flatten(0, -2).sum(0) if needed[6] else None]


norm_mlp.register_fake(_empty_outputs)
_backward.register_fake(_empty_grads)
register_gradient(norm_mlp, _gradient, lambda *inputs: reference.flat_norm_mlp(*inputs[:-1]))
register_autocast("norm_mlp", lowered=(3, 4, 5, 6))
