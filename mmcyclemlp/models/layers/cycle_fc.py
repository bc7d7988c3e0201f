"""The Cycle Fully-Connected layer."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn

from ... import ops


@ops.fusable_as("cycle_fc")
class CycleFC(nn.Module):
    """A 1x1 convolution in which each input channel is read at its own offset. It takes (N, C, H, W).

    Args:
        in_channels: Channels of the input.
        out_channels: Channels of the output.
        stepsize: The window's (height, width), or one number for a square.
        dilation: A factor on all offsets.
        seed: Draw the offsets at random from the window, with this seed.
        bias: Whether to add a bias.
    """

    offsets: Tensor

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        stepsize: int | tuple[int, int],
        dilation: int = 1,
        seed: int | None = None,
        bias: bool = True,
    ) -> None:
        super().__init__()
        window = (stepsize, stepsize) if isinstance(stepsize, int) else stepsize
        self.weight = nn.Parameter(nn.init.normal_(torch.empty(out_channels, in_channels), std=0.02))
        self.bias = nn.Parameter(torch.zeros(out_channels)) if bias else None
        # Weights are useless with other offsets than they were trained with, so the two are saved together.
        self.register_buffer("offsets", ops.cycle_offsets(in_channels, window, dilation, seed))

    def forward(self, x: Tensor) -> Tensor:
        return ops.cycle_fc(x, self.offsets, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"{self.weight.shape[1]}, {self.weight.shape[0]}"


def with_cycle_fc_as[Model: nn.Module](model: Model, replacement: Callable[[CycleFC], nn.Module]) -> Model:
    """A copy of ``model`` with each Cycle FC replaced."""
    model = copy.deepcopy(model)
    for name, module in list(model.named_modules()):
        if type(module) is CycleFC:
            model.set_submodule(name, replacement(module))
    return model
