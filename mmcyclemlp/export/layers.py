"""Stand-ins for layers that ONNX lacks, or would run slowly."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..models.layers.cycle_fc import CycleFC, Model, with_cycle_fc_as


class ConvCycleFC(nn.Module):
    """Cycle FC as two convolutions: a depthwise one with a single 1 in each filter shifts, and a 1x1 mixes."""

    picks: Tensor

    def __init__(self, layer: CycleFC) -> None:
        super().__init__()
        reach, channels = layer.offsets.abs().amax(0), len(layer.offsets)
        self.padding = reach.tolist()
        self.register_buffer("picks", torch.zeros(channels, 1, *(2 * reach + 1).tolist()))
        rows, columns = (layer.offsets + reach).unbind(1)
        self.picks[torch.arange(channels), 0, rows, columns] = 1
        self.weight, self.bias = nn.Parameter(layer.weight.detach()[:, :, None, None]), layer.bias

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(F.conv2d(x, self.picks, padding=self.padding, groups=len(self.picks)), self.weight, self.bias)


class ExactAdaptivePool(nn.Module):
    """``AdaptiveAvgPool2d`` as two products. ONNX has no such op, and plain pooling gives other windows."""

    def __init__(self, size: Any) -> None:
        super().__init__()
        self.size = (size, size) if isinstance(size, int) else size

    @staticmethod
    def _averages(bins: int, length: int) -> Tensor:
        start, position = torch.arange(bins)[:, None] * length, torch.arange(length) * bins
        inside = ((position + bins > start) & (position < start + length)).float()
        return inside / inside.sum(1, keepdim=True)

    def forward(self, x: Tensor) -> Tensor:
        return self._averages(self.size[0], x.shape[2]) @ x @ self._averages(self.size[1], x.shape[3]).T


def exportable(model: Model) -> Model:
    """A copy of ``model`` with the stand-ins in place."""
    model = with_cycle_fc_as(model, ConvCycleFC).eval().requires_grad_(False)
    layer: Any
    for name, layer in list(model.named_modules()):
        if isinstance(layer, nn.AdaptiveAvgPool2d) and layer.output_size not in (1, (1, 1)):
            model.set_submodule(name, ExactAdaptivePool(layer.output_size))
        elif type(layer).__module__.startswith("mmseg.") and type(layer).__name__ == "Upsample":
            # mmseg's turns the size into a Python int, which would fix it at the traced one.
            model.set_submodule(name, nn.Upsample(layer.size, layer.scale_factor, layer.mode, layer.align_corners))
    return model
