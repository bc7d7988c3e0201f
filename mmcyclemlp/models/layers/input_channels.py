"""Fit weights that were trained on RGB to a stem with another number of channels."""

import torch
from mmengine.logging import print_log
from torch import Tensor

RGB = 3


def spread(values: Tensor, count: int) -> Tensor:
    """``count`` entries along axis 1, from those of R, G and B: their mean if it is one, and otherwise their cycle."""
    return values.mean(1, keepdim=True) if count == 1 else values[:, torch.arange(count) % RGB]


def fit_filters(filters: Tensor, count: int) -> Tensor:
    """(outputs, count, ...) filters from RGB ones, scaled so that their response keeps its size. timm does the same."""
    print_log(f"Fitting the stem's RGB weights to in_channels={count}", "current")
    return spread(filters, count) * (RGB / count)


def fit_convolution(state: dict[str, Tensor], key: str, count: int) -> None:
    """Fit the convolution's weight at ``key``, if it is for RGB and ``count`` is not."""
    if count != RGB and key in state and state[key].shape[1:2] == (RGB,):
        state[key] = fit_filters(state[key], count)
