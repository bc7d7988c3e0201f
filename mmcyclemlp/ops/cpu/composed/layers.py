"""The CPU's ops for any type and processor. ``reference.py`` specifies each."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ... import reference
from ...autograd import call, is_plain, is_recorded
from ...folding import should_fold
from ...reference import Layer, Mixer
from .. import panels
from . import linear as linear_op
from . import means, mlp, norm


def shift_linear(
    x: Tensor, offsets: Tensor | None, weight: Tensor, bias: Tensor | None, residual: Tensor | None = None
) -> Tensor:
    tensors = x, weight, bias, residual
    if is_plain(*tensors) and not is_recorded(*tensors) and panels.can_take(x.shape[:-1].numel(), *tensors):
        return linear_op.shift_linear.kernel(
            x, offsets, weight, bias, residual
        )  # Autocast would lower the op's inputs.
    return call(linear_op.shift_linear, x, offsets, weight, bias, residual)


def linear(x: Tensor, layer: Layer, offsets: Tensor | None = None, residual: Tensor | None = None) -> Tensor:
    """One layer, after a shift by the (C, 2) ``offsets`` if there are any."""
    bias = None if layer.bias is None else layer.bias[None]
    return shift_linear(x, None if offsets is None else offsets[None], layer.weight[None], bias, residual)


def layer_norm(x: Tensor, layer: Layer, eps: float) -> Tensor:
    return call(norm.layer_norm, x, *layer, eps)


def shifted_means(x: Tensor, offsets: Tensor) -> Tensor:
    return call(means.shifted_means, x, offsets)


def norm_mlp(x: Tensor, norm: Layer, layers: Sequence[Layer], eps: float, add_input: bool) -> Tensor:
    tensors = (x, *norm, *layers[0], *layers[1])
    return call(mlp.norm_mlp, *tensors, eps, add_input, is_recorded(*tensors))[0]


def norm_mixer(x: Tensor, norm: Layer, mixer: Mixer, eps: float, add_input: bool) -> Tensor:
    normed, residual = layer_norm(x, norm, eps), x if add_input else None
    if should_fold(x, mixer):
        return _folded_mixer(normed, mixer, residual)
    outputs = [linear(normed, *branch) for branch in zip(mixer.branches, mixer.offsets, strict=True)]
    if mixer.gate:
        pooled = torch.stack([output.mean((1, 2)) for output in outputs]).sum(0)
        mixed = reference.gated_sum(outputs, reference.gates_from(pooled, mixer))
    else:
        mixed = sum(outputs[1:], outputs[0])
    return linear(mixed, mixer.projection, residual=residual)


def _folded_mixer(x: Tensor, mixer: Mixer, residual: Tensor | None) -> Tensor:
    """The same result from one product: once the gates are known, everything else is linear."""
    projection, offsets = mixer.projection, mixer.offset_table()
    no_bias = projection.weight.new_zeros(x.shape[-1])
    weight = torch.stack([branch.weight for branch in mixer.branches], 1)[None]  # (1, out, B, in)
    bias = torch.stack([no_bias if branch.bias is None else branch.bias for branch in mixer.branches])[None]
    if mixer.gate:
        # The mean of a branch's output is the branch applied to the mean of its shifted input.
        pooled = F.linear(shifted_means(x, offsets).flatten(1), weight[0].flatten(1), bias.sum((0, 1)))
        weights = reference.gates_from(pooled, mixer)
        weight, bias = weight * weights.mT[..., None], bias * weights
    # projection.weight @ weight, as our op so that it gets the fastest product library.
    rows = projection.weight.expand(len(weight), 1, -1, -1)
    weight = shift_linear(rows, None, weight.flatten(2).mT, None).squeeze(1)
    return shift_linear(x, offsets, weight, F.linear(bias.sum(1), *projection), residual)
