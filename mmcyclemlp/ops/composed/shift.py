"""The shift alone."""

from typing import Any

from torch import Tensor

from ..autograd import operator
from .kernels import kernels


@operator("shift")
def shift(x: Tensor, offsets: Tensor, backend: str) -> Tensor:
    """See ``reference.shift``. It only moves values, so autocast leaves its type alone."""
    out = x.new_empty(x.shape)
    kernels(backend).taps(offsets[None]).spread(x.contiguous(), 0, out.flatten(0, 2))
    return out


def _setup(ctx: Any, inputs: tuple[Tensor, Tensor, str], output: Tensor) -> None:
    _, offsets, ctx.backend = inputs
    ctx.save_for_backward(offsets)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
    return shift(grad, -ctx.saved_tensors[0], ctx.backend), None, None


shift.register_fake(lambda x, *_: x.new_empty(x.shape))
shift.register_autograd(_backward, setup_context=_setup)
