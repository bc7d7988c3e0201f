"""The specification of every op, in plain PyTorch. Maps are (N, H, W, C)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..compat.convolutions import guarded_conv


class Layer(NamedTuple):
    weight: Tensor
    bias: Tensor | None


class Mixer(NamedTuple):
    """A mixer's weights. ``gate`` has two layers or none, and each branch has (C, 2) ``offsets`` or none."""

    projection: Layer
    branches: list[Layer]
    gate: list[Layer]
    offsets: list[Tensor | None]

    def tensors(self) -> list[Tensor | None]:
        """The weights and biases in one list, as autograd and the kernels take them."""
        return [tensor for layer in (self.projection, *self.branches, *self.gate) for tensor in layer]

    @classmethod
    def from_tensors(cls, tensors: Sequence[Any], offsets: list[Any]) -> "Mixer":
        projection, *layers = map(Layer, tensors[::2], tensors[1::2])
        return cls(projection, layers[: len(offsets)], layers[len(offsets) :], offsets)


def wide_dtype(x: Tensor) -> torch.dtype:
    """The type of sums over ``x``: at least float32."""
    return torch.float64 if x.dtype == torch.float64 else torch.float32


def shift(x: Tensor, offsets: Tensor) -> Tensor:
    """``out[n, y, x, c] = in[n, y + dy, x + dx, c]`` with ``(dy, dx) = offsets[c]``; 0 outside the map."""
    for axis in (1, 2):
        size = x.shape[axis]
        source = torch.arange(size, device=x.device)[:, None] + offsets[:, axis - 1]
        source = source[:, None] if axis == 1 else source
        inside = (source >= 0) & (source < size)
        x = torch.where(inside, x.gather(axis, (source * inside).expand_as(x)), 0)
    return x


def shift_linear(
    x: Tensor, offsets: Tensor | None, weight: Tensor, bias: Tensor | None, residual: Tensor | None
) -> Tensor:
    """A linear map of ``x``, after a shift if there are ``offsets``."""
    out = F.linear(x if offsets is None else shift(x, offsets), weight, bias)
    return out if residual is None else residual + out


def patch_conv(x: Tensor, conv: Layer, stride: int, padding: int) -> Tensor:
    """A convolution with (O, C, height, width) filters."""
    x = x.contiguous().permute(0, 3, 1, 2)
    out = guarded_conv(lambda x: F.conv2d(x, *conv, stride, padding), x, conv.weight, stride)
    return out.permute(0, 2, 3, 1).contiguous()


def layer_norm(x: Tensor, norm: Layer, eps: float) -> Tensor:
    """LayerNorm over the last axis."""
    return F.layer_norm(x, x.shape[-1:], *norm, eps)


def norm_mlp(x: Tensor, norm: Layer, layers: Sequence[Layer], eps: float, add_input: bool) -> Tensor:
    """LayerNorm, Linear, GELU and Linear over the last axis, plus ``x`` if ``add_input``."""
    hidden = F.linear(layer_norm(x, norm, eps).to(layers[0].weight.dtype), *layers[0])
    out = F.linear(F.gelu(hidden), *layers[1])
    return x + out if add_input else out


def flat_norm_mlp(x: Tensor, *rest: Any) -> Tensor:
    """``norm_mlp`` with its layers flattened, as autograd holds them."""
    *tensors, eps, add_input = rest
    norm, *layers = map(Layer, tensors[::2], tensors[1::2])
    return norm_mlp(x, norm, layers, eps, add_input)


def gates_from(pooled: Tensor, mixer: Mixer) -> Tensor:
    """(N, B, C) gates that sum to 1 over the branches, from the (N, C) spatial mean of the branches' sum."""
    logits = F.linear(F.gelu(F.linear(pooled, *mixer.gate[0])), *mixer.gate[1])
    return logits.unflatten(1, (-1, len(mixer.branches))).mT.softmax(1)


def gated_sum(branches: Sequence[Tensor], gates: Tensor) -> Tensor:
    """The sum of B maps, each weighted per image and channel by its part of the (N, B, C) ``gates``."""
    first, *others = gates[:, :, None, None].to(branches[0].dtype).unbind(1)
    total = branches[0] * first
    for branch, gate in zip(branches[1:], others, strict=True):
        total = total.addcmul(branch, gate)
    return total


def mix(branches: Sequence[Tensor], mixer: Mixer) -> Tensor:
    """The sum of the branches' outputs, gated if the mixer has gates."""
    if not mixer.gate:
        return sum(branches[1:], branches[0])
    pooled = torch.stack([branch.mean((1, 2)) for branch in branches]).sum(0)
    return gated_sum(branches, gates_from(pooled, mixer))


def norm_mixer(x: Tensor, norm: Layer, mixer: Mixer, eps: float, add_input: bool) -> Tensor:
    """LayerNorm and a CycleMixer, plus ``x`` if ``add_input``."""
    normed, layers = layer_norm(x, norm, eps), zip(mixer.offsets, mixer.branches, strict=True)
    branches = [shift_linear(normed, offsets, *layer, None) for offsets, layer in layers]
    return shift_linear(mix(branches, mixer), None, *mixer.projection, x if add_input else None)


def focal_loss(logits: Tensor, labels: Tensor, weights: Tensor, alpha: float, gamma: float) -> Tensor:
    """The sum of the sigmoid focal loss of (rows, classes) logits, weighted by row. Other labels are background."""
    is_positive = labels[:, None] == torch.arange(logits.shape[1], device=logits.device)
    margin = torch.where(is_positive, logits, -logits).to(wide_dtype(logits))
    terms = -F.logsigmoid(margin) * (gamma * F.logsigmoid(-margin)).exp() * weights[:, None]
    return torch.where(is_positive, alpha * terms, (1 - alpha) * terms).sum()
