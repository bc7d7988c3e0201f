"""The gradients of ``csrc/panel_mixer.h``: by hand for the products, and by autograd for the small rest.

Given its gates, a mixer is one product of the K merged columns with the (K, C) matrices of ``csrc/gated_weights.h``,
and then the projection. The gradient of those matrices gives those of the gates and the branches, so no branch's
output is needed.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import reference
from ..backends import kernels
from ..fused.products import tiles
from ..fused.scratch import scratch
from . import panels
from .taps import MergedColumns

_VALUES_AT_ONCE = 1 << 21
_CHUNKS = 16
_library = torch.ops.mmcyclemlp_cpp


class MixerBackward:
    """One backward pass. ``kept`` holds the folded matrices if ``fold``, or else the projection's input."""

    def __init__(
        self,
        grad: Tensor,
        columns: MergedColumns,
        layers: Sequence[reference.Layer],
        fold: bool,
        means: Tensor,
        kept: Tensor,
    ) -> None:
        self.grad, self.columns, self.fold, self.kept = grad, columns, fold, kept
        self.cpp: Any = kernels("cpp")  # Its norm_backward also takes a residual.
        self.norm, (self.projection, _), *rest = layers
        branches, self.channels = columns.offsets.shape[:2]
        self.gated = len(rest) > branches
        self.weights = grad.new_empty(branches, self.channels, self.channels)
        for (weight, _), transposed in zip(rest, self.weights, strict=False):
            _library.transposed_copy.default(weight, transposed)
        # The gradient of the product's result.
        self.upstream = grad
        if not fold:
            self.upstream = panels.linear(grad, None, self.projection.T[None], None, None, grad.new_empty(grad.shape))
        self.leaves = [(_leaf(weight), _leaf(bias)) for weight, bias in layers[1:]]
        self.means = _leaf(means)
        self.small_results = self._gates_and_bias(branches)
        self.gates = self.small_results[0].detach().contiguous()

    @torch.enable_grad()
    def _gates_and_bias(self, branches: int) -> tuple[Tensor, Tensor]:
        (projection, projection_bias), *layers = self.leaves
        ones = self.grad.new_ones(1, branches, self.channels, requires_grad=True)
        gates = reference.mixer_gates(self.means, layers) if self.gated else ones
        biases = torch.stack([torch.zeros_like(ones[0, 0]) if bias is None else bias for _, bias in layers[:branches]])
        # The projection's input, if that was kept, has the biases in it already.
        return gates, F.linear(
            (gates * biases).sum(1), projection if self.fold else projection.detach(), projection_bias
        )

    def gradients(self, x: Tensor, eps: float, add_input: bool, train_weights: bool) -> list[Tensor | None]:
        """Those of ``x`` and of each layer's weight and bias in turn; past the norm, only if ``train_weights``."""
        buffer, weight_grads = x.new_empty(x.shape), list[Tensor]()
        if train_weights or self.gated:
            self.cpp.norm(x, *self.norm, eps, buffer)
            gate_grad, weight_grads = self._product_grads(buffer, train_weights)
            bias_grad = self.grad.view(len(self.gates), -1, self.channels).sum(1)
            torch.autograd.backward(self.small_results, (gate_grad, bias_grad))
        for (weight, _), total in zip(self.leaves, weight_grads, strict=False):
            weight.grad = total if weight.grad is None else weight.grad.add_(total)
        grads = [leaf.grad if train_weights and leaf is not None else None for layer in self.leaves for leaf in layer]
        self._write_normed_grad(buffer)
        rows, residual = buffer.flatten(0, 2), self.grad if add_input else None
        return [buffer, *self.cpp.norm_backward(rows, x.flatten(0, 2), self.norm[0], eps, rows, residual), *grads]

    def _batches(self, count: int, pixels: int) -> Iterator[slice]:
        """Runs of images whose columns and matrices fit in the cache together."""
        return tiles(count, max(1, _VALUES_AT_ONCE // ((pixels + self.channels) * self.columns.count)))

    def _matrices(self, gates: Tensor) -> Tensor:
        out = scratch(2, gates, len(gates), self.columns.count, self.channels)
        _library.gated_weights.default(self.weights, gates, self.columns.places, out)
        return out

    def _product_grads(self, normed: Tensor, train_weights: bool) -> tuple[Tensor, list[Tensor]]:
        """What the products give to the gates, and to the weights of the projection and the branches."""
        channels, width = self.channels, self.columns.count
        upstream = self.upstream.view(len(self.gates), -1, channels)
        pixels = upstream.shape[1]
        gate_grads, weight_grad = [], torch.zeros_like(self.weights)
        projection_grad = torch.zeros_like(self.projection)
        for images in self._batches(len(upstream), pixels):
            gates = self.gates[images]
            total = scratch(1, normed, len(gates), width, channels)
            for rows in tiles(pixels, pixels if len(gates) > 1 else self.cpp.tile_rows(width)):
                shifted = scratch(0, normed, len(gates), rows.stop - rows.start, width)
                self.columns.spread(normed, images.start * pixels + rows.start, shifted.flatten(0, 1))
                panels.transposed_product(shifted, upstream[images, rows], total, add=rows.start > 0)
            if self.fold and train_weights:
                matrices = self._matrices(gates).flatten(0, 1)
                panels.transposed_product(total.flatten(0, 1), matrices, projection_grad, add=True)
            if self.fold:
                total = panels.linear(total, None, self.projection.T[None], None, None, scratch(0, total, *total.shape))
            sums = gates.new_zeros(_CHUNKS, *gates.shape)
            _library.gated_weights_backward.default(total, self.weights, gates, self.columns.places, weight_grad, sums)
            gate_grads.append(sums.sum(0))
        if train_weights and not self.fold:
            panels.transposed_product(self.grad.flatten(0, 2), self.kept, projection_grad)
        return torch.cat(gate_grads), [projection_grad, *panels.dense_matrices(weight_grad.mT)]

    def _write_normed_grad(self, out: Tensor) -> None:
        batch, height, width, _ = out.shape
        # A mean's gradient is the same at each pixel of its column: a bias.
        bias = self.columns.merge(self.means.grad.flatten(1)[None] / (height * width))[0] if self.gated else None
        for images in self._batches(batch, height * width):  # Whole images, since pixels collect from their neighbours.
            groups = images if self.gated else slice(None)
            matrices = self.kept[groups].mT if self.fold else self._matrices(self.gates[groups])
            tile = scratch(0, out, images.stop - images.start, height, width, self.columns.count)
            panels.linear(self.upstream[images], None, matrices, None if bias is None else bias[images], None, tile)
            self.columns.collect(tile, out[images])


def _leaf(tensor: Any) -> Any:
    return None if tensor is None else tensor.detach().requires_grad_()
