"""The Transformer block, with the parts that T2T-ViT borrows from CNNs. Tokens are (N, T, C)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ... import ops
from .drop_path import DropPath
from .mlp import MLP


def _gains(count: int, channels: int) -> nn.ParameterList:
    # Two-dimensional, so that they get weight decay like the depthwise convolutions that they stand for.
    return nn.ParameterList(nn.Parameter(torch.empty(1, channels).uniform_(-1, 1)) for _ in range(count))


class GhostQKV(nn.Module):
    """Half of each of q, k and v is a product; the other half is that times a gain for each channel."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.halves = nn.ModuleList(nn.Linear(channels, channels // 2, bias=False) for _ in range(3))
        self.gains = _gains(3, channels // 2)

    def forward(self, x: Tensor) -> Tensor:
        halves = [ops.linear(x, layer) for layer in self.halves]
        return torch.cat([part for u, gain in zip(halves, self.gains, strict=True) for part in (u, u * gain)], -1)


class GhostMLP(nn.Module):
    """An MLP of ratio 3 in which two thirds of the hidden layer are scaled copies of the first."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.fc1 = nn.Linear(channels, channels)
        self.gains = _gains(2, channels)
        self.fc2 = nn.Linear(3 * channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        hidden = F.gelu(ops.linear(x, self.fc1))
        return ops.linear(torch.cat([hidden, *(F.gelu(hidden * gain) for gain in self.gains)], -1), self.fc2)


class Attention(nn.Module):
    """Multi-head self-attention, with squeeze-and-excitation on its output if ``se``."""

    def __init__(self, channels: int, heads: int, se: bool, ghost: bool) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = GhostQKV(channels) if ghost else nn.Linear(channels, 3 * channels, bias=False)
        self.proj = nn.Linear(channels, channels)
        self.se = None
        if se:
            squeeze, excite = (
                nn.Linear(channels, channels // 16, bias=False),
                nn.Linear(channels // 16, channels, bias=False),
            )
            self.se = nn.Sequential(squeeze, nn.ReLU(), excite, nn.Sigmoid())

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = ops.linear(x, self.qkv).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4).unbind()
        attended = F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        out = ops.linear(attended, self.proj)
        return out if self.se is None else out * self.se(out.mean(1, keepdim=True))


class TransformerBlock(nn.Module):
    """A pre-norm block. With ``growth``, it returns its input with that many new channels, as in DenseNet."""

    def __init__(
        self, channels: int, attention: Attention, mlp: MLP | GhostMLP, drop_path_rate: float, growth: int
    ) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(channels)
        self.attn = attention
        self.norm2 = nn.LayerNorm(channels)
        self.mlp = mlp
        self.drop_path = DropPath(drop_path_rate)
        self.grow = nn.Linear(channels, growth) if growth else None

    def forward(self, x: Tensor) -> Tensor:
        out = x + self.drop_path(self.attn(ops.layer_norm(x, self.norm1)))
        out = ops.norm_mlp(out, self.norm2, self.mlp, self.drop_path)
        return out if self.grow is None else torch.cat([x, ops.linear(out, self.grow)], -1)


class Transition(nn.Module):
    """Halves the width between dense stages."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.linear = nn.Linear(channels, channels // 2)

    def forward(self, x: Tensor) -> Tensor:
        return F.gelu(ops.linear(x, self.linear))
