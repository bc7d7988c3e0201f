"""The CPU's ops for any type and processor. ``reference.py`` specifies each."""

from collections.abc import Sequence

from torch import Tensor

from ... import reference
from ...autograd import call, is_plain, is_recorded
from ...reference import Layer, Mixer
from .. import panels
from . import linear as linear_op
from . import mlp, norm


def linear(x: Tensor, layer: Layer, offsets: Tensor | None = None, residual: Tensor | None = None) -> Tensor:
    """One layer, after a shift by the (C, 2) ``offsets`` if there are any."""
    tensors = x, *layer, residual
    if is_plain(*tensors) and not is_recorded(*tensors) and panels.can_take(x.shape[:-1].numel(), *tensors):
        return linear_op.shift_linear.kernel(x, offsets, *layer, residual)  # Autocast would lower the op's inputs.
    return call(linear_op.shift_linear, x, offsets, *layer, residual)


def layer_norm(x: Tensor, layer: Layer, eps: float) -> Tensor:
    return call(norm.layer_norm, x, *layer, eps)


def norm_mlp(x: Tensor, norm: Layer, layers: Sequence[Layer], eps: float, add_input: bool) -> Tensor:
    tensors = (x, *norm, *layers[0], *layers[1])
    return call(mlp.norm_mlp, *tensors, eps, add_input, is_recorded(*tensors))[0]


def norm_mixer(x: Tensor, norm: Layer, mixer: Mixer, eps: float, add_input: bool) -> Tensor:
    normed, residual = layer_norm(x, norm, eps), x if add_input else None
    outputs = [linear(normed, *branch) for branch in zip(mixer.branches, mixer.offsets, strict=True)]
    return linear(reference.mix(outputs, mixer), mixer.projection, residual=residual)
