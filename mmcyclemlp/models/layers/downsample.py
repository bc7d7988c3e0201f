"""The layers that shrink an (N, H, W, C) map: the stem and the steps between stages."""

import torch.nn.functional as F
from torch import Tensor, nn

from ... import ops


class PatchConv(nn.Module):
    """Overlapping patches, embedded by a strided convolution."""

    def __init__(self, in_channels: int, out_channels: int, size: int, stride: int, padding: int) -> None:
        super().__init__()
        self.proj = nn.Conv2d(in_channels, out_channels, size, stride, padding)

    def forward(self, x: Tensor) -> Tensor:
        return ops.patch_conv(x, self.proj)


class PatchMerging(nn.Module):
    """Swin's step between stages: 2x2 neighbours side by side, LayerNorm, Linear."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(4 * in_channels)
        self.proj = nn.Linear(4 * in_channels, out_channels, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        batch, height, width, channels = x.shape
        x = F.pad(x, (0, 0, 0, width % 2, 0, height % 2))
        x = x.reshape(batch, (height + 1) // 2, 2, (width + 1) // 2, 2 * channels).transpose(2, 3).flatten(3)
        return ops.linear(ops.layer_norm(x, self.norm), self.proj)
