"""What the two halves of a block share: one autograd node for each, and their precision."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...compat.torch_internals import without_autocast
from ..autograd import differentiate, is_beyond_kernels, is_plain, is_recorded, product_dtype
from .kernels import Residual


class Settings(NamedTuple):
    """``dtype`` is that of the products. ``offsets`` and ``fold`` are a mixer's."""

    eps: float
    dtype: torch.dtype
    residual: Residual
    offsets: Any = None
    fold: bool = False


class Half(NamedTuple):
    """``tensors`` are the weights and biases of all layers, the norm's first.

    Attributes:
        forward: ``(settings, x, tensors, for_backward)`` gives the result, and what to save.
        backward: ``(settings, x, tensors, saved, grad, train_weights)`` gives the gradients of ``x`` and ``tensors``.
        branch: ``(settings, x, tensors)`` is the branch in plain PyTorch.
    """

    forward: Callable[..., tuple[Tensor, Sequence[Tensor | None]]]
    backward: Callable[..., Sequence[Tensor | None]]
    branch: Callable[..., Tensor]

    def run(self, x: Tensor, tensors: Sequence[Any], eps: float, residual: Residual, **mixers: Any) -> Tensor:
        settings = Settings(eps, product_dtype(tensors[2]), residual, **mixers)
        x, tensors = x.contiguous(), [None if tensor is None else tensor.contiguous() for tensor in tensors]
        with without_autocast():
            if is_recorded(x, *tensors):
                return _Node.apply(self, settings, x, *tensors)
            return self.forward(settings, x, tensors, False)[0]


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, half: Half, settings: Settings, x: Tensor, *tensors: Tensor | None) -> Tensor:
        out, saved = half.forward(settings, x, tensors, True)
        ctx.half, ctx.settings = half, settings
        ctx.save_for_backward(x, *tensors, *saved)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        half, settings, needed, values = ctx.half, ctx.settings, ctx.needs_input_grad[2:], ctx.saved_tensors
        x, tensors, saved = values[0], values[1 : len(needed)], values[len(needed) :]

        def specification(x: Tensor, *tensors: Any) -> Tensor:
            add_input, scales = settings.residual
            out = half.branch(settings, x.to(tensors[0].dtype), tensors)
            out = out if scales is None else out * scales.view(-1, *[1] * (x.ndim - 1))
            return (x + out if add_input else out).to(grad.dtype)

        with without_autocast():
            if is_beyond_kernels(grad) or not is_plain(grad):
                return None, None, *differentiate(specification, [x, *tensors], needed, grad)
            return None, None, *half.backward(settings, x, tensors, saved, grad.contiguous(), any(needed[3:]))
