"""CycleMLP's token mixer: parallel branches, gates and a projection."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ...ops import backend_for, functional
from ...ops.backends import REFERENCE
from ...ops.cpp import panels
from .cycle_fc import CycleFC
from .fusion import apply_linear, is_stock
from .mlp import MLP

# Folding costs about as much as a product over 2C pixels saves.
_FOLD_PIXELS_PER_CHANNEL = 2


class CycleMixer(nn.Module):
    """Sums its branches on an (N, H, W, C) map, weighted per image and channel if ``gated``, and projects."""

    def __init__(self, channels: int, branches: Sequence[nn.Module], gated: bool) -> None:
        super().__init__()
        self.branches = nn.ModuleList(branches)
        self.channels_last = [type(branch) is nn.Linear for branch in branches]
        self.gate = MLP(channels, max(1, channels // 4), len(branches) * channels) if gated else None
        self.proj = nn.Linear(channels, channels)

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        if backend_for(x) != REFERENCE and self._is_linear():
            on_panels = functional.runs_on_panels(x, residual, *(self.parameters() if torch.is_grad_enabled() else ()))
            if self._should_fold(x):
                return self._folded(x, residual, on_panels)
            if on_panels:
                return self._on_panels(x, residual)
        outputs = [self._run_branch(i, x) for i in range(len(self.branches))]
        if self.gate is None:
            return apply_linear(self.proj, sum(outputs[1:], outputs[0]), residual)
        gates = self._gates(torch.stack([output.mean((1, 2)) for output in outputs]).sum(0))
        return apply_linear(self.proj, functional.gated_sum(outputs, gates), residual)

    def _run_branch(self, index: int, x: Tensor) -> Tensor:
        branch: Any = self.branches[index]
        return (
            apply_linear(branch, x) if self.channels_last[index] else branch(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        )

    def _gates(self, pooled: Tensor) -> Tensor:
        """(N, B, C) weights that sum to 1 over the branches, from the (N, C) mean of the branches' sum."""
        assert self.gate is not None
        return self.gate(pooled).unflatten(1, (-1, len(self.branches))).mT.softmax(1)

    def _is_linear(self) -> bool:
        """Whether everything but the gates is a stock linear layer, so that we may work from the weights."""
        return is_stock(self.proj, nn.Linear) and all(
            is_stock(branch, CycleFC) or is_stock(branch, nn.Linear) for branch in self.branches
        )

    def _should_fold(self, x: Tensor) -> bool:
        batch, height, width, channels = x.shape
        pixels_per_matrix = height * width * (batch if self.gate is None else min(batch, 1))
        return pixels_per_matrix >= _FOLD_PIXELS_PER_CHANNEL * channels

    def _branch_tensors(self) -> tuple[Tensor, list[Tensor], Tensor]:
        """The (B, C, 2) offsets, the B weights and the (B, C) biases."""
        branches: list[Any] = list(self.branches)
        weights = [branch.weight for branch in branches]
        no_bias = weights[0].new_zeros(weights[0].shape[0])
        no_offsets = no_bias.new_zeros(no_bias.shape[0], 2, dtype=torch.int64)
        offsets = torch.stack([branch.offsets if type(branch) is CycleFC else no_offsets for branch in branches])
        return offsets, weights, torch.stack([no_bias if branch.bias is None else branch.bias for branch in branches])

    def _gates_from_input(self, x: Tensor, offsets: Tensor, weights: Sequence[Tensor], biases: Tensor) -> Tensor:
        """The mean of a branch's output is the branch applied to the mean of its shifted input."""
        pooled = biases.sum(0)
        for mean, weight in zip(functional.shifted_means(x, offsets).unbind(1), weights, strict=True):
            pooled = torch.addmm(pooled, mean, weight.T)
        return self._gates(pooled)

    def _on_panels(self, x: Tensor, residual: Tensor | None) -> Tensor:
        tensors = self._branch_tensors()
        gates = x.new_ones(len(x), *tensors[2].shape) if self.gate is None else self._gates_from_input(x, *tensors)
        return panels.mixer(x, *tensors, gates, self.proj.weight, self.proj.bias, residual)

    def _folded(self, x: Tensor, residual: Tensor | None, on_panels: bool) -> Tensor:
        """The same result from one product: once the gates are known, everything else is linear."""
        offsets, weights, biases = self._branch_tensors()
        weight, bias = torch.stack(weights, 1)[None], biases[None]  # (1, out, B, in) and (1, B, out)
        if self.gate is not None:
            gates = self._gates_from_input(x, offsets, weights, biases)
            weight, bias = weight * gates.mT[..., None], bias * gates
        weight, bias = weight.flatten(2), self.proj(bias.sum(1))
        if on_panels:
            return panels.folded(x, offsets, weight, self.proj.weight, bias, residual)
        # proj.weight @ weight, as our op so that it gets the fastest product library.
        rows = self.proj.weight.expand(len(weight), 1, -1, -1)
        weight = functional.shift_linear(rows, None, weight.mT, None).squeeze(1)
        return functional.shift_linear(x, offsets, weight, bias, residual)
