"""The per-channel offset tables that make a Cycle FC."""

import torch
from torch import Tensor


def cycle_offsets(channels: int, stepsize: tuple[int, int], dilation: int = 1, seed: int | None = None) -> Tensor:
    """The (channels, 2) table of (dy, dx) for a window of ``stepsize`` = (height, width).

    Channels walk the window column by column, starting at its middle: a side of 3 gives 0, +1, -1, ...
    With a ``seed``, each channel draws its place in the window at random instead.
    """
    height, width = stepsize
    if not all(isinstance(value, int) and value >= 1 for value in (height, width, dilation)):
        raise ValueError(f"stepsize and dilation must be positive integers, got {stepsize} and {dilation}")
    area = height * width
    if seed is None:
        place = (torch.arange(channels, device="cpu") + area // 2) % area
    else:
        place = torch.randint(area, (channels,), generator=torch.Generator().manual_seed(seed), device="cpu")
    table = dilation * torch.stack([place % height - height // 2, place // height - width // 2], 1)
    return table.to(torch.get_default_device())
