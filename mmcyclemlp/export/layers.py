"""Stand-ins for layers that ONNX lacks, or would run slowly."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..models.cyclemlp import CycleStage
from ..models.layers.cycle_fc import CycleFC, with_cycle_fc_as


def _as_tokens(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1).flatten(0, 2)


class ConvCycleFC(nn.Module):
    """Cycle FC from (N, C, H, W) to tokens. A depthwise convolution with a single 1 in each filter is the shift."""

    picks: Tensor

    def __init__(self, layer: CycleFC) -> None:
        super().__init__()
        reach, channels = layer.offsets.abs().amax(0), len(layer.offsets)
        self.padding = reach.tolist()
        self.register_buffer("picks", torch.zeros(channels, 1, *(2 * reach + 1).tolist()))
        rows, columns = (layer.offsets + reach).unbind(1)
        self.picks[torch.arange(channels), 0, rows, columns] = 1
        self.weight, self.bias = layer.weight, layer.bias

    def forward(self, x: Tensor) -> Tensor:
        shifted = F.conv2d(x, self.picks, padding=self.padding, groups=len(self.picks))
        return F.linear(_as_tokens(shifted), self.weight, self.bias)


class TokenStage(nn.Module):
    """A stage on (N * H * W, C) tokens. OpenVINO takes four axes for (N, C, H, W), and reorders them at every step."""

    def __init__(self, stage: CycleStage) -> None:
        super().__init__()
        self.downsample, self.blocks = stage.downsample, stage.blocks

    @staticmethod
    def _mix(mixer: Any, tokens: Tensor, shape: torch.Size) -> Tensor:
        maps, outputs = tokens.reshape(shape).permute(0, 3, 1, 2), []
        for branch, channels_last in zip(mixer.branches, mixer.channels_last, strict=True):
            output = branch(tokens if channels_last else maps)
            outputs.append(_as_tokens(output) if output.ndim == 4 else output)
        if mixer.gate is not None:
            outputs = [output.reshape(shape[0], -1, shape[3]) for output in outputs]
            means = [output.mean(1) for output in outputs]
            gates = mixer.gate(sum(means[1:], means[0])).unflatten(1, (-1, len(outputs))).softmax(2)
            outputs = [output * gates[:, None, :, i] for i, output in enumerate(outputs)]
        return mixer.proj(sum(outputs[1:], outputs[0]).flatten(0, -2))

    def forward(self, x: Tensor) -> Tensor:
        x = self.downsample(x)
        tokens = x.flatten(0, 2)
        block: Any
        for block in self.blocks:
            tokens = tokens + self._mix(block.mixer, block.norm1(tokens), x.shape)
            tokens = tokens + block.mlp(block.norm2(tokens))
        return tokens.reshape(x.shape)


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


def exportable[Model: nn.Module](model: Model) -> Model:
    """A copy of ``model`` with the stand-ins in place."""
    model = with_cycle_fc_as(model, ConvCycleFC).requires_grad_(False)
    layer: Any
    for name, layer in list(model.named_modules()):
        if isinstance(layer, CycleStage):
            model.set_submodule(name, TokenStage(layer))
        elif isinstance(layer, nn.AdaptiveAvgPool2d) and layer.output_size not in (1, (1, 1)):
            model.set_submodule(name, ExactAdaptivePool(layer.output_size))
        elif type(layer).__module__.startswith("mmseg.") and type(layer).__name__ == "Upsample":
            # mmseg's turns the size into a Python int, which would fix it at the traced one.
            model.set_submodule(name, nn.Upsample(layer.size, layer.scale_factor, layer.mode, layer.align_corners))
    return model.eval()
