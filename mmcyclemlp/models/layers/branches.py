"""The kinds of branch that a mixer can have: the paper's three, and those of its ablations."""

from dataclasses import dataclass

from torch import Tensor, nn

from ...errors import InputError
from .cycle_fc import CycleFC

PAPER_BRANCHES = ("width", "height", "channel")
PAPER_STEPSIZE = 7


class SpatialFC(nn.Linear):
    """A linear map over all positions of an (N, C, H, W) map, the same for each channel."""

    def __init__(self, map_size: tuple[int, int]) -> None:
        super().__init__(map_size[0] * map_size[1], map_size[0] * map_size[1])
        self.map_size = map_size

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[2:] != self.map_size:
            raise InputError(
                f"Spatial FC has a weight for each position, so it takes only the img_size it was built for: "
                f"expected a map of {self.map_size}, got {tuple(x.shape[2:])}. Use Cycle FC for other sizes."
            )
        return super().forward(x.flatten(2)).reshape(x.shape)


@dataclass(frozen=True)
class BranchSettings:
    """What the branches of one block are built from. ``window`` is (along the branch's axis, across it)."""

    channels: int
    window: tuple[int, int]
    dilation: int
    map_size: tuple[int, int]

    def build(self, kind: str, seed: int | None) -> nn.Module:
        """A branch. An ``nn.Linear`` takes channels last; the others take (N, C, H, W)."""
        channels, window = self.channels, self.window if kind.startswith("height") else self.window[::-1]
        match kind:
            case "width" | "height":
                return CycleFC(channels, channels, window, self.dilation, seed)
            case "channel":
                return nn.Linear(channels, channels, bias=False)
            case "width_conv" | "height_conv":
                return nn.Conv2d(channels, channels, window, padding="same", dilation=self.dilation)
            case "spatial":
                return SpatialFC(self.map_size)
        raise InputError(
            f"Unknown branch {kind!r}: choose from width, height, channel, width_conv, height_conv, spatial"
        )
