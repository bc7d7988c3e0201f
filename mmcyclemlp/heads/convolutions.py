"""Faster convolutions. In inference, a 3x3 one takes in its norm and ReLU, and all of a pyramid's levels at once."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmcv.cnn import ConvModule
from torch import Tensor, nn

from ..compat.convolutions import GuardedConv2d
from ..compat.norms import BATCH_NORMS
from ..compat.torch_internals import is_hooked
from ..ops import heads


def is_plain(conv: nn.Conv2d, side: int) -> bool:
    """Whether ``conv`` has square filters of this side, and keeps the size of its maps."""
    geometry = (conv.kernel_size, conv.stride, conv.padding, conv.dilation, conv.groups, conv.padding_mode)
    return geometry == ((side, side), (1, 1), (side // 2, side // 2), (1, 1), 1, "zeros")


class FastConv2d(GuardedConv2d):
    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        for side, convolve in ((3, heads.conv3x3), (1, heads.conv1x1)):
            if is_plain(self, side):
                return convolve(input, weight, bias)
        return super()._conv_forward(input, weight, bias)


class FusedConvModule(ConvModule):
    def forward(self, x: Tensor, activate: bool = True, norm: bool = True) -> Tensor:
        epilogue = _epilogue(self, x) if activate and norm else None
        if epilogue is None:
            return super().forward(x, activate, norm)
        return heads.convolve_maps([x], self.conv.weight, epilogue)[0]


def _conv_of(layer: Any) -> Any:
    return layer.conv if isinstance(layer, ConvModule) else layer


def _epilogue(layer: Any, x: Tensor) -> heads.Epilogue | None:
    """What a convolution or a ``ConvModule`` does after its products, if one kernel can do all of it on ``x``."""
    conv = _conv_of(layer)
    if torch.is_grad_enabled() or type(conv) is not FastConv2d or not is_plain(conv, 3):
        return None
    if not (heads.is_inference(x, conv.weight, conv.bias) and heads.can_convolve(x, conv.weight)):
        return None
    if any(map(is_hooked, layer.modules())):
        return None
    if layer is conv:
        return heads.Epilogue(bias=conv.bias)
    if type(layer) is not FusedConvModule or layer.order != ("conv", "norm", "act") or layer.with_explicit_padding:
        return None
    if layer.with_activation and type(layer.activate) is not nn.ReLU:
        return None
    if not layer.with_norm:
        return heads.Epilogue(None, conv.bias, layer.with_activation)
    norm = layer.norm
    if type(norm) not in BATCH_NORMS or norm.training or not (norm.affine and norm.track_running_stats):
        return None
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    mean = norm.running_mean if conv.bias is None else norm.running_mean - conv.bias
    return heads.Epilogue(scale, norm.bias - scale * mean, layer.with_activation)


def run_tower(layers: Sequence[Any], maps: Sequence[Tensor], wanted: Sequence[Tensor] = ()) -> list[Tensor]:
    """``layers`` in turn, on each map. With an (N, H, W) mask for each, the results hold only where ``wanted``."""
    epilogues = [_epilogue(layer, maps[0]) for layer in layers]
    if None in epilogues:  # Such a layer may read the whole map, as a GroupNorm does.
        wanted = ()
    for depth, (layer, epilogue) in enumerate(zip(layers, epilogues, strict=True)):
        if epilogue is None:
            maps = [layer(x) for x in maps]
            continue
        reach = len(layers) - 1 - depth  # Each later layer reads one pixel further.
        needed = [F.max_pool2d(mask.float(), 2 * reach + 1, 1, reach) for mask in wanted]
        maps = heads.convolve_maps(maps, _conv_of(layer).weight, epilogue, needed)
    return list(maps)
