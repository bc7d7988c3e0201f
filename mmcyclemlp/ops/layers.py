"""Layers as ops. Each computes just what its docstring says, on the route that ``routes.route`` chooses."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from ..compat.convolutions import guarded_layer
from .autograd import is_traced
from .backends import BACKENDS
from .routes import Route, plain_drop_rate, route


def _add_half(x: Tensor, chosen: Route, half: Callable[..., Tensor], eps: float, drop: Any) -> Tensor:
    rate = plain_drop_rate(drop)
    if rate == 0:
        return half(x, *chosen.weights, eps, add_input=True)
    if rate is None or is_traced():
        return x + drop(half(x, *chosen.weights, eps, add_input=False))
    if not BACKENDS[chosen.name].SKIPS_DROPPED_SAMPLES:
        return half(x, *chosen.weights, eps, add_input=True, scales=drop.draw(x).div_(1 - rate))
    survivors = drop.draw(x).nonzero().flatten()
    part = x if len(survivors) == len(x) else x.index_select(0, survivors)
    out = part.add(half(part, *chosen.weights, eps, add_input=False), alpha=1 / (1 - rate))
    return out if part is x else x.to(out.dtype).index_put((survivors,), out)  # index_add would save `out`.


def norm_mixer(x: Tensor, norm: Any, mixer: nn.Module, drop: nn.Module) -> Tensor:
    """``x + drop(mixer(norm(x)))``."""
    chosen = route(x, norm=norm, mixer=mixer)
    if chosen.is_as_written:
        return x + drop(mixer(norm(x)))
    return _add_half(x, chosen, BACKENDS[chosen.name].norm_mixer, norm.eps, drop)


def norm_mlp(x: Tensor, norm: Any, mlp: nn.Module, drop: nn.Module) -> Tensor:
    """``x + drop(mlp(norm(x)))``."""
    chosen = route(x, norm=norm, mlp=mlp)
    if chosen.is_as_written:
        return x + drop(mlp(norm(x)))
    return _add_half(x, chosen, BACKENDS[chosen.name].norm_mlp, norm.eps, drop)


def layer_norm(x: Tensor, norm: Any) -> Tensor:
    """``norm(x)``."""
    chosen = route(x, norm=norm)
    return norm(x) if chosen.is_as_written else BACKENDS[chosen.name].layer_norm(x, chosen.weights[0], norm.eps)


def linear(x: Tensor, layer: nn.Module) -> Tensor:
    """``layer(x)``."""
    chosen = route(x, linear=layer)
    return layer(x) if chosen.is_as_written else BACKENDS[chosen.name].linear(x, chosen.weights[0])


def patch_conv(x: Tensor, conv: Any) -> Tensor:
    """``conv`` of an (N, H, W, C) map, channels last."""
    chosen = route(x, conv=conv)
    if chosen.is_as_written:
        return guarded_layer(conv, x.contiguous().permute(0, 3, 1, 2), conv).permute(0, 2, 3, 1).contiguous()
    return BACKENDS[chosen.name].patch_conv(x, chosen.weights[0], conv.stride[0], conv.padding[0])
