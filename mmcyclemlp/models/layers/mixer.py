"""CycleMLP's token mixer: parallel branches, gates and a projection."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ... import ops
from .mlp import MLP


@ops.fusable_as("mixer")
class CycleMixer(nn.Module):
    """Sums its branches on an (N, H, W, C) map, weighted per image and channel if ``gated``, and projects."""

    def __init__(self, channels: int, branches: Sequence[nn.Module], gated: bool) -> None:
        super().__init__()
        self.branches = nn.ModuleList(branches)
        self.channels_last = [type(branch) is nn.Linear for branch in branches]
        self.gate = MLP(channels, max(1, channels // 4), len(branches) * channels) if gated else None
        self.proj = nn.Linear(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        outputs = [
            branch(x) if channels_last else branch(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
            for branch, channels_last in zip(self.branches, self.channels_last, strict=True)
        ]
        if self.gate is not None:
            pooled = torch.stack([output.mean((1, 2)) for output in outputs]).sum(0)
            weights = self.gate(pooled).unflatten(1, (-1, len(outputs))).mT.softmax(1).to(outputs[0].dtype)
            outputs = [output * weights[:, i, None, None] for i, output in enumerate(outputs)]
        return self.proj(sum(outputs[1:], outputs[0]))
