"""The gradients of ``csrc/panel_mixer.h``: by hand for the products, and by autograd for the small rest.

Given its gates, a mixer is one product of the K merged taps with the (K, C) matrices of ``csrc/gated_weights.h``,
and then the projection. The gradient of those matrices gives those of the gates and the branches, so no branch's
output is needed.
"""

import functools
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import reference
from ..reference import Layer, Mixer
from . import kernels, panels
from .scratch import scratch, tile_rows, tiles
from .taps import MergedTaps

_VALUES_AT_ONCE = 1 << 21
_CHUNKS = 16
_library = torch.ops.mmcyclemlp_cpp


class MixerBackward:
    """One backward pass. ``saved`` holds the folded matrices if ``fold``, or else the projection's input."""

    def __init__(
        self,
        grad: Tensor,
        taps: MergedTaps,
        norm: Layer,
        mixer: Mixer,
        fold: bool,
        in_bfloat16: bool,
        means: Tensor,
        saved: Tensor,
    ) -> None:
        self.grad, self.taps, self.norm, self.fold, self.saved = grad, taps, norm, fold, saved
        self.linear = functools.partial(panels.linear, in_bfloat16=in_bfloat16)
        self.transposed_product = functools.partial(panels.transposed_product, in_bfloat16=in_bfloat16)
        self.projection, self.gated, self.channels = mixer.projection.weight, bool(mixer.gate), grad.shape[-1]
        self.weights = grad.new_empty(len(mixer.branches), self.channels, self.channels)
        for branch, transposed in zip(mixer.branches, self.weights, strict=True):
            _library.transposed_copy.default(branch.weight, transposed)
        # The gradient of the product's result.
        self.upstream = grad
        if not fold:
            self.upstream = self.linear(grad, None, self.projection.T[None], None, None, grad.new_empty(grad.shape))
        self.leaves = Mixer.from_tensors([_leaf(tensor) for tensor in mixer.tensors()], mixer.offsets)
        self.means = _leaf(means)
        self.gates_and_bias = self._gates_and_bias()
        self.gates = self.gates_and_bias[0].detach().contiguous()

    @torch.enable_grad()
    def _gates_and_bias(self) -> tuple[Tensor, Tensor]:
        projection, branches = self.leaves.projection, self.leaves.branches
        gates = ones = self.grad.new_ones(1, len(branches), self.channels, requires_grad=True)
        if self.gated:  # The mean of a branch's output is the branch applied to the mean of its shifted input.
            means = [F.linear(mean, *branch) for mean, branch in zip(self.means.unbind(1), branches, strict=True)]
            gates = reference.gates_from(torch.stack(means).sum(0), self.leaves)
        biases = torch.stack([torch.zeros_like(ones[0, 0]) if bias is None else bias for _, bias in branches])
        # The projection's input, if that was saved, has the biases in it already.
        weight = projection.weight if self.fold else projection.weight.detach()
        return gates, F.linear((gates * biases).sum(1), weight, projection.bias)

    def gradients(self, x: Tensor, eps: float, add_input: bool, train_weights: bool) -> list[Tensor | None]:
        """Those of ``x``, the norm's weight and bias and, only if ``train_weights``, of ``Mixer.tensors()``."""
        buffer, weight_grads = x.new_empty(x.shape), list[Tensor]()
        if train_weights or self.gated:
            kernels.norm(x, *self.norm, eps, buffer)
            gate_grad, weight_grads = self._product_grads(buffer, train_weights)
            bias_grad = self.grad.view(len(self.gates), -1, self.channels).sum(1)
            torch.autograd.backward(self.gates_and_bias, (gate_grad, bias_grad))
        for (weight, _), total in zip([self.leaves.projection, *self.leaves.branches], weight_grads, strict=False):
            weight.grad = total if weight.grad is None else weight.grad.add_(total)
        grads = [leaf.grad if train_weights and leaf is not None else None for leaf in self.leaves.tensors()]
        self._write_normed_grad(buffer)
        rows, residual = buffer.flatten(0, 2), self.grad if add_input else None
        return [buffer, *kernels.norm_backward(rows, x.flatten(0, 2), self.norm.weight, eps, rows, residual), *grads]

    def _batches(self, count: int, pixels: int) -> Iterator[slice]:
        """Runs of images whose taps and matrices fit in the cache together."""
        return tiles(count, max(1, _VALUES_AT_ONCE // ((pixels + self.channels) * self.taps.count)))

    def _matrices(self, gates: Tensor) -> Tensor:
        out = scratch(2, gates, len(gates), self.taps.count, self.channels)
        _library.gated_weights.default(self.weights, gates, self.taps.tap_indices, out)
        return out

    def _product_grads(self, normed: Tensor, train_weights: bool) -> tuple[Tensor, list[Tensor]]:
        """What the products give to the gates, and to the weights of the projection and the branches."""
        channels, width = self.channels, self.taps.count
        upstream = self.upstream.view(len(self.gates), -1, channels)
        pixels = upstream.shape[1]
        gate_grads, weight_grad = [], torch.zeros_like(self.weights)
        projection_grad = torch.zeros_like(self.projection)
        for images in self._batches(len(upstream), pixels):
            gates = self.gates[images]
            total = scratch(1, normed, len(gates), width, channels)
            for rows in tiles(pixels, pixels if len(gates) > 1 else tile_rows(width)):
                shifted = scratch(0, normed, len(gates), rows.stop - rows.start, width)
                self.taps.spread(normed, images.start * pixels + rows.start, shifted.flatten(0, 1))
                self.transposed_product(shifted, upstream[images, rows], total, add=rows.start > 0)
            if self.fold and train_weights:
                matrices = self._matrices(gates).flatten(0, 1)
                self.transposed_product(total.flatten(0, 1), matrices, projection_grad, add=True)
            if self.fold:
                total = self.linear(total, None, self.projection.T[None], None, None, scratch(0, total, *total.shape))
            sums = gates.new_zeros(_CHUNKS, *gates.shape)
            _library.gated_weights_backward.default(
                total, self.weights, gates, self.taps.tap_indices, weight_grad, sums
            )
            gate_grads.append(sums.sum(0))
        if train_weights and not self.fold:
            self.transposed_product(self.grad.flatten(0, 2), self.saved, projection_grad)
        return torch.cat(gate_grads), [projection_grad, *panels.dense_matrices(weight_grad.mT)]

    def _write_normed_grad(self, out: Tensor) -> None:
        batch, height, width, _ = out.shape
        # A mean's gradient is the same at each pixel of its tap: a bias.
        bias = self.taps.merge(self.means.grad.flatten(1) / (height * width)) if self.gated else None
        for images in self._batches(batch, height * width):  # Whole images, since pixels collect from their neighbours.
            groups = images if self.gated else slice(None)
            matrices = self.saved[groups].mT if self.fold else self._matrices(self.gates[groups])
            tile = scratch(0, out, images.stop - images.start, height, width, self.taps.count)
            self.linear(self.upstream[images], None, matrices, None if bias is None else bias[images], None, tile)
            self.taps.collect(tile, out[images])


def _leaf(tensor: Any) -> Any:
    return None if tensor is None else tensor.detach().requires_grad_()
