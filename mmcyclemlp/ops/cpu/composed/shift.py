"""The shift alone."""

from typing import Any

from torch import Tensor

from ...autograd import operator
from .. import taps as tap_tables


@operator("shift")
def shift(x: Tensor, offsets: Tensor) -> Tensor:
    """See ``reference.shift``. It only moves values, so autocast leaves its type alone."""
    out = x.new_empty(x.shape)
    tap_tables.of_offsets(offsets).spread(x.contiguous(), 0, out.flatten(0, 2))
    return out


def _setup(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
    ctx.save_for_backward(inputs[1])


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
    return shift(grad, -ctx.saved_tensors[0]), None


shift.register_fake(lambda x, *_: x.new_empty(x.shape))
shift.register_autograd(_backward, setup_context=_setup)
