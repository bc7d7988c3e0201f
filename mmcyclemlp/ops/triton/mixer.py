"""Norm, mixer and residual.

The B shifted copies of the normed map stand side by side, each followed by a 1 and some zeros. ``weights`` is
(C, B * span) to match, with each branch's bias after its matrix, so biases need no work of their own. The gates come
from the copies' means. On large maps they are folded, with the projection, into one matrix for each image.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...compat.torch_internals import softmax_backward
from .. import reference
from ..reference import Layer, Mixer
from . import kernels
from .halves import Settings, half

_ALIGNMENT = 8  # Tensor cores want rows of a multiple of 16 bytes.
_FEW_IMAGES = 4


def zeros(rows: int, width: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.zeros(rows, width, dtype=dtype, device=device)


_zeros = functools.cache(zeros)


def offset_table(mixer: Mixer) -> Tensor:
    """The (B, C, 2) offsets of all branches, in one launch."""
    weight = mixer.projection.weight
    unshifted = _zeros(weight.shape[1], 2, torch.int64, weight.device)
    return torch.stack([unshifted if offsets is None else offsets for offsets in mixer.offsets])


def _span(channels: int) -> int:
    return (channels // _ALIGNMENT + 1) * _ALIGNMENT


def _named(settings: Settings, tensors: Sequence[Any]) -> tuple[Layer, Mixer]:
    return Layer(*tensors[:2]), Mixer.from_tensors(tensors[2:], [None] * settings.offsets.shape[0])


def _side_by_side(branches: Sequence[Layer]) -> Tensor:
    parts = []
    for weight, bias in branches:
        channels = weight.shape[0]
        padding = _zeros(channels, _span(channels) - channels - (bias is not None), weight.dtype, weight.device)
        parts += [weight, padding] if bias is None else [weight, bias.unsqueeze(1), padding]
    return torch.cat(parts, 1)


def _gates(means: Tensor, weights: Tensor, mixer: Mixer) -> list[Tensor]:
    """The (N, C, B) gates, and the values before them."""
    means = means.to(weights.dtype)
    pooled = F.linear(means, weights)
    hidden = F.linear(pooled, *mixer.gate[0])
    activations = F.gelu(hidden)
    gates = F.linear(activations, *mixer.gate[1]).view(*pooled.shape, -1).softmax(2)
    return [gates, means, pooled, hidden, activations]


def _gates_backward(
    grad: Tensor, weights: Tensor, weight_grad: Tensor, mixer: Mixer, saved: Sequence[Tensor]
) -> tuple[Tensor, list[Tensor]]:
    """The gradients of the means and of the gate's layers. That of ``weights`` is added to ``weight_grad``."""
    gates, means, pooled, hidden, activations = saved
    logit_grad = softmax_backward(grad, gates).flatten(1)
    hidden_grad = torch.ops.aten.gelu_backward.default(torch.mm(logit_grad, mixer.gate[1].weight), hidden)
    pooled_grad = torch.mm(hidden_grad, mixer.gate[0].weight)
    weight_grad.addmm_(pooled_grad.t(), means)
    first = [torch.mm(hidden_grad.t(), pooled), hidden_grad.sum(0)]
    return torch.mm(pooled_grad, weights), [*first, torch.mm(logit_grad.t(), activations), logit_grad.sum(0)]


def _folded(copies: Tensor, weights: Tensor, gates: Any, projection: Tensor) -> list[Tensor]:
    """The mixer's result without the projection's bias, and what ``_folded_backward`` needs."""
    channels, width = weights.shape
    if gates is None:
        gated = weights.to(copies.dtype)
    else:
        images, _, count = gates.shape
        gated = copies.new_empty((channels, images * width))
        factors = gates.transpose(0, 1).unsqueeze(3), weights.view(channels, 1, count, -1)
        torch.mul(*factors, out=gated.view(channels, images, count, -1))
    matrices = torch.mm(projection, gated).view(channels, -1, width)
    return [torch.bmm(copies.view(matrices.shape[1], -1, width), matrices.permute(1, 2, 0)), gated, matrices]


def _folded_backward(
    grad: Tensor, copies: Tensor, weights: Tensor, gates: Any, projection: Tensor, gated: Tensor, matrices: Tensor
) -> tuple[Any, ...]:
    """The gradients of the projection, ``weights`` and the gates. That of ``copies`` replaces them."""
    channels, groups, width = matrices.shape
    grad, copies = grad.view(groups, -1, channels), copies.view(groups, -1, width)
    matrix_grads = torch.empty_like(matrices)
    if groups <= _FEW_IMAGES:  # cuBLAS splits one long sum over all SMs, but not those of a batch.
        for group in range(groups):
            torch.mm(grad[group].t(), copies[group], out=matrix_grads.select(1, group))
    else:
        torch.bmm(grad.mT, copies, out=matrix_grads.transpose(0, 1))
    torch.bmm(grad, matrices.transpose(0, 1), out=copies)
    matrix_grads = matrix_grads.flatten(1)
    projection_grad, gated_grad = torch.mm(matrix_grads, gated.t()), torch.mm(projection.t(), matrix_grads)
    if gates is None:
        return projection_grad, gated_grad, None
    return projection_grad, *kernels.gated_weights_backward(gated_grad, weights, gates)


def _by_branch(matrix: Tensor, channels: int) -> Tensor:
    """(B, rows, span), of a matrix that has the branches side by side."""
    return matrix.view(-1, matrix.shape[-1] // _span(channels), _span(channels)).transpose(0, 1)


def _apart(copies: Tensor, weights: Tensor, gates: Any, projection: Tensor) -> list[Any]:
    """``_folded`` for maps that are too small to fold: a product for each branch, and then the projection."""
    channels = weights.shape[0]
    branches = torch.bmm(_by_branch(copies, channels), _by_branch(weights.to(copies.dtype), channels).mT)
    if gates is None:
        mixed = branches.sum(0)
    else:
        maps = branches.view(-1, copies.shape[0], 1, copies.shape[1], channels).unbind()
        mixed = reference.gated_sum(maps, gates.mT).view(-1, channels)
    return [torch.mm(mixed, projection.t()), None if gates is None else branches, mixed]


def _apart_backward(
    grad: Tensor, copies: Tensor, weights: Tensor, gates: Any, projection: Tensor, branches: Any, mixed: Tensor
) -> tuple[Any, ...]:
    channels, grad = weights.shape[0], grad.view(mixed.shape)
    copies, mixed_grad, gate_grads = _by_branch(copies, channels), torch.mm(grad, projection), None
    if gates is None:
        branch_grads = mixed_grad.expand(copies.shape[0], -1, -1)
    else:
        by_image = mixed_grad.view(gates.shape[0], -1, channels)
        gate_grads = (branches.view(-1, *by_image.shape) * by_image).sum(2, dtype=gates.dtype).permute(1, 2, 0)
        branch_grads = torch.empty_like(branches)
        torch.mul(by_image, gates.permute(2, 0, 1).unsqueeze(2), out=branch_grads.view(-1, *by_image.shape))
    weight_grad = torch.cat([torch.mm(left.t(), right) for left, right in zip(branch_grads, copies, strict=True)], 1)
    torch.bmm(branch_grads, _by_branch(weights.to(copies.dtype), channels), out=copies)
    return torch.mm(grad.t(), mixed), weight_grad.to(weights.dtype), gate_grads


def _forward(settings: Settings, x: Tensor, tensors: Sequence[Any], for_backward: bool) -> tuple[Tensor, list[Tensor]]:
    norm, mixer = _named(settings, tensors)
    channels, residual = x.shape[3], settings.residual
    projection, bias = mixer.projection
    normed = kernels.norm(x, norm, settings.eps, settings.dtype)
    copies, means = kernels.spread(normed, settings.offsets, _span(channels), residual.scales, bool(mixer.gate))
    weights, projection = _side_by_side(mixer.branches), projection.to(settings.dtype)
    gating = _gates(means, weights, mixer) if mixer.gate else []
    product, *saved = (_folded if settings.fold else _apart)(copies, weights, gating[0] if gating else None, projection)
    return kernels.finish(product, x, bias, residual), [normed, projection, *saved, *gating]


def _backward(
    settings: Settings, x: Tensor, tensors: Sequence[Any], saved: Sequence[Tensor], grad: Tensor, train_weights: bool
) -> list[Tensor | None]:
    norm, mixer = _named(settings, tensors)
    channels, residual = x.shape[3], settings.residual
    normed, projection, first, second, *gating = saved
    weights = _side_by_side(mixer.branches)
    copies = kernels.spread(normed, settings.offsets, _span(channels), residual.scales)[0]
    projection_grad, weight_grad, gate_grads = (_folded_backward if settings.fold else _apart_backward)(
        grad.to(settings.dtype), copies, weights, gating[0] if gating else None, projection, first, second
    )
    mean_grads, gate_layer_grads = None, list[Tensor]()
    if gating:
        mean_grads, gate_layer_grads = _gates_backward(gate_grads, weights, weight_grad, mixer, gating)
    normed_grad = kernels.collect(copies, mean_grads, settings.offsets, residual.scales, normed)
    *norm_grads, bias_grad = kernels.norm_backward(normed_grad, x, norm, settings.eps, grad, residual)
    by_branch = _by_branch(weight_grad, channels)
    # Dense, and of the parameters' type, or autograd would copy each one.
    matrix_grads = by_branch.narrow(2, 0, channels).to(weights.dtype, memory_format=torch.contiguous_format, copy=True)
    bias_grads = by_branch.select(2, channels).to(weights.dtype, memory_format=torch.contiguous_format, copy=True)
    branch_grads = [one for pair in zip(matrix_grads.unbind(), bias_grads.unbind(), strict=True) for one in pair]
    grads = [projection_grad, bias_grad, *branch_grads, *gate_layer_grads]
    return [*norm_grads, *(None if tensor is None else one for tensor, one in zip(tensors[2:], grads, strict=True))]


def _branch(settings: Settings, x: Tensor, tensors: Sequence[Any]) -> Tensor:
    norm, mixer = _named(settings, tensors)
    return reference.norm_mixer(x, norm, mixer._replace(offsets=list(settings.offsets)), settings.eps, False)


MIXER = half(_forward, _backward, _branch)
