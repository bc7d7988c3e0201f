"""CycleMLP's token mixer: parallel branches, gates and a projection."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ...ops import backend_for, functional, reference
from ...ops.backends import REFERENCE
from ...ops.cpp.panels import Step
from ...ops.fused import mixer as fused
from .cycle_fc import CycleFC
from .fusion import apply_linear, apply_norm, is_stock, is_stock_mlp, is_stock_norm
from .mlp import MLP
from .residual import add_branch, add_stock_branch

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
        if backend_for(x) != REFERENCE and self.should_fold(x) and self._is_linear():
            return self._folded(x, residual)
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
        return reference.branch_softmax(self.gate(pooled), len(self.branches))

    def _is_linear(self) -> bool:
        """Whether everything but the gates is a stock linear layer, so that we may work from the weights."""
        return is_stock(self.proj, nn.Linear) and all(
            is_stock(branch, CycleFC) or is_stock(branch, nn.Linear) for branch in self.branches
        )

    def stock_layers(self) -> list[nn.Module] | None:
        """The projection, the branches and the gates' layers, unless any is not a stock linear one."""
        gate = self.gate
        if not (self._is_linear() and (gate is None or is_stock_mlp(gate))):
            return None
        return [self.proj, *self.branches, *(() if gate is None else (gate.fc1, gate.fc2))]

    def should_fold(self, x: Tensor) -> bool:
        """Whether the map is large enough to repay making one matrix of all the layers."""
        batch, height, width, channels = x.shape
        pixels_per_matrix = height * width * (batch if self.gate is None else min(batch, 1))
        return pixels_per_matrix >= _FOLD_PIXELS_PER_CHANNEL * channels

    def _folded(self, x: Tensor, residual: Tensor | None) -> Tensor:
        """The same result from one product: once the gates are known, everything else is linear."""
        branches: list[Any] = list(self.branches)
        channels = x.shape[-1]
        no_offsets, no_bias = x.new_zeros(channels, 2, dtype=torch.int64), self.proj.weight.new_zeros(channels)
        offsets = torch.stack([getattr(branch, "offsets", no_offsets) for branch in branches])
        weight = torch.stack([branch.weight for branch in branches], 1)[None]  # (1, out, B, in)
        bias = torch.stack([no_bias if branch.bias is None else branch.bias for branch in branches])[None]
        if self.gate is not None:
            # The mean of a branch's output is the branch applied to the mean of its shifted input.
            means = functional.shifted_means(x, offsets).flatten(1)
            gates = self._gates(nn.functional.linear(means, weight[0].flatten(1), bias.sum((0, 1))))
            weight, bias = weight * gates.mT[..., None], bias * gates
        # proj.weight @ weight, as our op so that it gets the fastest product library.
        rows = self.proj.weight.expand(len(weight), 1, -1, -1)
        weight = functional.shift_linear(rows, None, weight.flatten(2).mT, None).squeeze(1)
        return functional.shift_linear(x, offsets, weight, self.proj(bias.sum(1)), residual)


def _stock_parameters(x: Tensor, norm: nn.LayerNorm, mixer: Any) -> list[Tensor | None] | None:
    stock = x.is_cpu and is_stock_norm(norm) and is_stock(mixer, CycleMixer)
    layers = mixer.stock_layers() if stock else None
    return layers and [tensor for layer in (norm, *layers) for tensor in (layer.weight, layer.bias)]


def _fused(x: Tensor, norm: nn.LayerNorm, mixer: Any, parameters: Any, add_input: bool) -> Step | None:
    if not fused.suits(x, parameters, backend_for(x)):
        return None
    offsets = [layer.offsets if type(layer) is CycleFC else None for layer in mixer.branches]
    return fused.norm_mixer(x, offsets, parameters, norm.eps, add_input, mixer.should_fold(x))


def add_mixer(x: Tensor, norm: nn.LayerNorm, mixer: Any, drop: nn.Module) -> Tensor:
    """``x + drop(mixer(norm(x)))``."""
    if not (parameters := _stock_parameters(x, norm, mixer)):
        return add_branch(x, norm, mixer, CycleMixer, drop)

    def branch(x: Tensor, add_input: bool) -> Tensor:
        step = _fused(x, norm, mixer, parameters, add_input)
        return step(x.contiguous()) if step else mixer(apply_norm(norm, x), x if add_input else None)

    return add_stock_branch(x, branch, drop)


def plan_mixer(x: Tensor, norm: nn.LayerNorm, mixer: Any) -> Step | None:
    """``add_mixer`` with an idle ``drop`` as one kernel for inputs like ``x``, if there is one."""
    parameters = _stock_parameters(x, norm, mixer)
    return _fused(x, norm, mixer, parameters, True) if parameters else None
