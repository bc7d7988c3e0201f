"""A back end whose blocks are composed of small kernels and matrix products."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import reference
from ..autograd import call, is_recorded
from ..reference import Layer, Mixer
from . import linear, means, mlp, norm, shift
from .kernels import Kernels, register_kernels

_FOLD_PIXELS_PER_CHANNEL = 2  # Folding costs about as much as a product over 2C pixels saves.


def should_fold(x: Tensor, mixer: Mixer) -> bool:
    """Whether the map is large enough to repay making one matrix of all the mixer's layers."""
    batch, height, width, channels = x.shape
    pixels_per_matrix = height * width * (min(batch, 1) if mixer.gate else batch)
    return pixels_per_matrix >= _FOLD_PIXELS_PER_CHANNEL * channels


class ComposedBackend:
    """The two halves of a block, the shift, and the layers around them. ``reference.py`` specifies each method."""

    skips_dropped_samples = False  # A GPU would have to wait for the draw.

    def __init__(self, name: str, load_kernels: Callable[[], Kernels]) -> None:
        self.name = name
        register_kernels(name, load_kernels)

    def shift(self, x: Tensor, offsets: Tensor) -> Tensor:
        return call(shift.shift, x, offsets, self.name)

    def shift_linear(
        self, x: Tensor, offsets: Tensor | None, weight: Tensor, bias: Tensor | None, residual: Tensor | None = None
    ) -> Tensor:
        return call(linear.shift_linear, x, offsets, weight, bias, residual, self.name)

    def linear(self, x: Tensor, layer: Layer, offsets: Tensor | None = None, residual: Tensor | None = None) -> Tensor:
        """One layer, after a shift by the (C, 2) ``offsets`` if there are any."""
        bias = None if layer.bias is None else layer.bias[None]
        return self.shift_linear(x, None if offsets is None else offsets[None], layer.weight[None], bias, residual)

    def layer_norm(self, x: Tensor, layer: Layer, eps: float) -> Tensor:
        return call(norm.layer_norm, x, *layer, eps, self.name)

    def patch_conv(self, x: Tensor, layer: Layer, stride: int, padding: int) -> Tensor:
        return reference.patch_conv(x, layer, stride, padding)

    def shifted_means(self, x: Tensor, offsets: Tensor) -> Tensor:
        return call(means.shifted_means, x, offsets, self.name)

    def norm_mlp(self, x: Tensor, norm: Layer, layers: Sequence[Layer], eps: float, add_input: bool) -> Tensor:
        tensors = (x, *norm, *layers[0], *layers[1])
        return call(mlp.norm_mlp, *tensors, eps, add_input, is_recorded(*tensors), self.name)[0]

    def norm_mixer(self, x: Tensor, norm: Layer, mixer: Mixer, eps: float, add_input: bool) -> Tensor:
        normed, residual = self.layer_norm(x, norm, eps), x if add_input else None
        if should_fold(x, mixer):
            return self._folded_mixer(normed, mixer, residual)
        outputs = [self.linear(normed, *branch) for branch in zip(mixer.branches, mixer.offsets, strict=True)]
        if mixer.gate:
            pooled = torch.stack([output.mean((1, 2)) for output in outputs]).sum(0)
            mixed = reference.gated_sum(outputs, reference.gates_from(pooled, mixer))
        else:
            mixed = sum(outputs[1:], outputs[0])
        return self.linear(mixed, mixer.projection, residual=residual)

    def _folded_mixer(self, x: Tensor, mixer: Mixer, residual: Tensor | None) -> Tensor:
        """The same result from one product: once the gates are known, everything else is linear."""
        projection, offsets = mixer.projection, mixer.offset_table()
        no_bias = projection.weight.new_zeros(x.shape[-1])
        weight = torch.stack([branch.weight for branch in mixer.branches], 1)[None]  # (1, out, B, in)
        bias = torch.stack([no_bias if branch.bias is None else branch.bias for branch in mixer.branches])[None]
        if mixer.gate:
            # The mean of a branch's output is the branch applied to the mean of its shifted input.
            pooled = F.linear(self.shifted_means(x, offsets).flatten(1), weight[0].flatten(1), bias.sum((0, 1)))
            weights = reference.gates_from(pooled, mixer)
            weight, bias = weight * weights.mT[..., None], bias * weights
        # projection.weight @ weight, as our op so that it gets the fastest product library.
        rows = projection.weight.expand(len(weight), 1, -1, -1)
        weight = self.shift_linear(rows, None, weight.flatten(2).mT, None).squeeze(1)
        return self.shift_linear(x, offsets, weight, F.linear(bias.sum(1), *projection), residual)
