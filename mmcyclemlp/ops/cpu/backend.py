"""The CPU back end. Float32 on x86 runs each half of a block as one kernel on panels; all else is composed."""

from collections.abc import Sequence

from torch import Tensor

from .. import reference
from ..autograd import call, is_any_autocast_enabled, is_plain, is_recorded
from ..folding import should_fold
from ..reference import Layer, Mixer
from . import mixer as panel_mixer
from . import mlp as panel_mlp
from . import panels, patches
from .composed import layers as composed
from .composed import shift as shift_op

SKIPS_DROPPED_SAMPLES = True
# A mixer's backward pass has a matrix for each image. On smaller maps, that costs more than its product.
_MAX_CHANNELS_PER_PIXEL = 16
linear, layer_norm = composed.linear, composed.layer_norm


def _runs_on_panels(x: Tensor, tensors: Sequence[Tensor | None]) -> bool:
    """Under autocast, panels keep float32 tensors and round a product's operands themselves."""
    return is_plain(x, *tensors) and panels.can_take(x.numel() // x.shape[-1], x, *tensors)


def norm_mixer(x: Tensor, norm: Layer, mixer: Mixer, eps: float, add_input: bool) -> Tensor:
    tensors = [*norm, *mixer.tensors()]
    is_tiny = _MAX_CHANNELS_PER_PIXEL * x.shape[1] * x.shape[2] < x.shape[3]
    if not _runs_on_panels(x, tensors) or (is_tiny and is_recorded(x, *tensors)):
        return composed.norm_mixer(x, norm, mixer, eps, add_input)
    return panel_mixer.norm_mixer(x, tensors, mixer.offsets, eps, add_input, should_fold(x, mixer))


def norm_mlp(x: Tensor, norm: Layer, layers: Sequence[Layer], eps: float, add_input: bool) -> Tensor:
    tensors = [*norm, *layers[0], *layers[1]]
    if not _runs_on_panels(x, tensors):
        return composed.norm_mlp(x, norm, layers, eps, add_input)
    return panel_mlp.norm_mlp(x, tensors, eps, add_input)


def shift(x: Tensor, offsets: Tensor) -> Tensor:
    return call(shift_op.shift, x, offsets)


def patch_conv(x: Tensor, layer: Layer, stride: int, padding: int) -> Tensor:
    if patches.can_take(x, *layer, stride, padding) and (is_plain(x, *layer) or not is_any_autocast_enabled()):
        return call(patches.patch_conv, x, *layer, stride, padding, is_plain(x) and panels.uses_bfloat16())
    return reference.patch_conv(x, layer, stride, padding)
