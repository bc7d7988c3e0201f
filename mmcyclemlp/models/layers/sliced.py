"""Cycle FC for graph runtimes: with the offsets fixed, the shift is a few slices."""

import copy
from collections.abc import Callable
from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .cycle_fc import CycleFC

Model = TypeVar("Model", bound=nn.Module)


class SlicedCycleFC(nn.Module):
    """The same function as ``layer``. Channels are grouped by offset, and each group is one slice."""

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


def with_cycle_fc_as(model: Model, replacement: Callable[[CycleFC], nn.Module]) -> Model:
    """A copy of ``model`` with each Cycle FC replaced."""
    model = copy.deepcopy(model)
    for name, module in list(model.named_modules()):
        if type(module) is CycleFC:
            model.set_submodule(name, replacement(module))
    return model
