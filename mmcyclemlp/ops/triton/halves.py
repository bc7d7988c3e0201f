"""What the two halves of a block share. Their tensors are all weights and biases, the norm's first."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..autograd import Fused
from .kernels import Residual


class Settings(NamedTuple):
    """``dtype`` is that of the products. ``offsets`` and ``fold`` are a mixer's."""

    eps: float
    dtype: torch.dtype
    residual: Residual
    offsets: Any = None
    fold: bool = False


def half(forward: Callable[..., Any], backward: Callable[..., Any], branch: Callable[..., Tensor]) -> Fused:
    """``branch(settings, x, tensors)`` is the half in plain PyTorch, without its residual."""

    def specification(settings: Settings, x: Tensor, tensors: Sequence[Any]) -> Tensor:
        add_input, scales = settings.residual
        out = branch(settings, x.to(tensors[0].dtype), tensors)
        out = out if scales is None else out * scales.view(-1, *[1] * (x.ndim - 1))
        return x + out if add_input else out

    return Fused(forward, backward, specification)
