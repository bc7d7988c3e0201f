"""What the benchmark measures us against."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from ...models.layers.cycle_fc import CycleFC, with_cycle_fc_as
from ...ops import backend


class DeformableCycleFC(nn.Module):
    """Cycle FC as the authors released it: a deformable 1x1 convolution with constant offsets."""

    offsets: Tensor

    def __init__(self, layer: CycleFC) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias
        self.register_buffer("offsets", layer.offsets.reshape(1, -1, 1, 1).to(layer.weight.dtype))

    def forward(self, x: Tensor) -> Tensor:
        offsets = self.offsets.expand(x.shape[0], -1, *x.shape[2:])
        with torch.autocast(x.device.type, enabled=False):  # As torchvision's own autocast rule for GPUs does.
            out = torchvision.ops.deform_conv2d(x.to(offsets.dtype), offsets, self.weight[:, :, None, None], self.bias)
        return out.to(x.dtype)


class SlicedCycleFC(nn.Module):
    """The plain shift: channels are grouped by offset, and each group is one slice."""

    def __init__(self, layer: CycleFC) -> None:
        super().__init__()
        groups: dict[tuple[int, int], list[int]] = {}
        for channel, (dy, dx) in enumerate(layer.offsets.tolist()):
            groups.setdefault((dy, dx), []).append(channel)
        self.groups = [(dy, dx, _as_slice(channels)) for (dy, dx), channels in groups.items()]
        order = [channel for channels in groups.values() for channel in channels]
        self.weight, self.bias = nn.Parameter(layer.weight.detach()[:, order]), layer.bias

    def forward(self, x: Tensor) -> Tensor:
        x = x.permute(0, 2, 3, 1)
        height, width = x.shape[1:3]
        parts = []
        for dy, dx, channels in self.groups:
            part, top, left = x[..., channels], max(dy, 0), max(dx, 0)
            if dy or dx:
                part = F.pad(part, (0, 0, left - dx, left, top - dy, top))
                part = part.narrow(1, top, height) if dy else part
                part = part.narrow(2, left, width) if dx else part
            parts.append(part)
        return F.linear(torch.cat(parts, -1), self.weight, self.bias).permute(0, 3, 1, 2)


def _as_slice(channels: list[int]) -> slice | list[int]:
    step = channels[1] - channels[0] if len(channels) > 1 else 1
    evenly_spaced = channels == list(range(channels[0], channels[-1] + 1, step))
    return slice(channels[0], channels[-1] + 1, step) if evenly_spaced else channels


class Plain(nn.Module):
    """Runs a model on the reference back end: separate branches, ``F.linear``, and nothing fused."""

    def __init__(self, model: nn.Module, fused_attention: bool = True) -> None:
        super().__init__()
        self.model, self.fused_attention = model, fused_attention

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        with backend("reference"), contextlib.nullcontext() if self.fused_attention else sdpa_kernel(SDPBackend.MATH):
            return self.model(*args, **kwargs)


def released(model: nn.Module) -> nn.Module:
    """A copy of ``model``, with the same weights, in the released formulation."""
    return Plain(with_cycle_fc_as(model, DeformableCycleFC))


def compiled(model: nn.Module) -> nn.Module:
    """A copy of ``model`` with the plain shift, under ``torch.compile``."""
    torch.compiler.reset()
    return Plain(torch.compile(with_cycle_fc_as(model, SlicedCycleFC), dynamic=False))  # type: ignore[arg-type]


def _resnet50() -> nn.Module:
    return nn.Sequential(*list(torchvision.models.resnet50().children())[:-2])


RIVALS: dict[str, Callable[[], nn.Module]] = {
    "ResNet-50": _resnet50,
    "Swin-T": lambda: torchvision.models.swin_t().features,
    "ConvNeXt-T": lambda: torchvision.models.convnext_tiny().features,
}
