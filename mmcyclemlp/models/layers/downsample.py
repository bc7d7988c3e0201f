"""The layers that shrink an (N, H, W, C) map: the stem and the steps between stages."""

from collections.abc import Callable

import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.utils import _pair

from ...ops import functional, reference
from .fusion import apply_linear, apply_norm, is_stock


def _settings(conv: nn.Conv2d) -> tuple:
    return conv.stride, conv.padding, conv.dilation, conv.groups, conv.padding_mode


def run_conv(run: Callable[[Tensor], Tensor], x: Tensor, conv: nn.Module) -> Tensor:
    """``run(x)``, which applies ``conv``, through ``reference.strided_conv``. Users may have edited or replaced it."""
    if not isinstance(conv, nn.Conv2d):
        return run(x)
    return reference.strided_conv(run, x, conv.weight, _pair(conv.stride)[-1], _pair(conv.dilation)[-1])


class PatchConv(nn.Module):
    """Overlapping patches, embedded by a strided convolution."""

    def __init__(self, in_channels: int, out_channels: int, size: int, stride: int, padding: int) -> None:
        super().__init__()
        self.proj = nn.Conv2d(in_channels, out_channels, size, stride, padding)
        self._built_as = _settings(self.proj)  # Users dilate a backbone by editing its convolutions.

    def forward(self, x: Tensor) -> Tensor:
        conv = self.proj
        if is_stock(conv, nn.Conv2d) and _settings(conv) == self._built_as:
            return functional.patch_conv(x, conv.weight, conv.bias, conv.stride[0], int(conv.padding[0]))
        return run_conv(conv, x.contiguous().permute(0, 3, 1, 2), conv).permute(0, 2, 3, 1).contiguous()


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
        return apply_linear(self.proj, apply_norm(self.norm, x))
