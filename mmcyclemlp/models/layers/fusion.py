"""Run stock layers through our fused ops, unless a user has replaced, wrapped or hooked them."""

from typing import Any

from torch import Tensor, nn
from torch.nn.modules import module as all_modules

from ...ops import functional
from ...ops.fused.rules import PLAIN_TYPES
from .mlp import MLP


def is_stock(module: nn.Module, kind: type) -> bool:
    """Whether calling ``module`` would do just what a ``kind`` does with its weights, and nothing more."""
    if type(module) is not kind or "forward" in module.__dict__:
        return False
    for weight in module._parameters.values():  # Quantisers swap in tensor subclasses.
        if type(weight) not in PLAIN_TYPES:
            return False
    return not (
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or all_modules._global_forward_hooks
        or all_modules._global_forward_pre_hooks
        or all_modules._global_backward_hooks
        or all_modules._global_backward_pre_hooks
    )


def add(residual: Tensor | None, x: Tensor) -> Tensor:
    """``x``, plus ``residual`` if there is one."""
    return x if residual is None else residual + x


def apply_linear(layer: Any, x: Tensor, residual: Tensor | None = None) -> Tensor:
    """``residual + layer(x)``."""
    if not is_stock(layer, nn.Linear):
        return add(residual, layer(x))
    bias = None if layer.bias is None else layer.bias[None]
    return functional.shift_linear(x, None, layer.weight[None], bias, residual)


def is_stock_norm(layer: nn.LayerNorm) -> bool:
    """``is_stock`` for a LayerNorm over one axis, with a weight and a bias."""
    return is_stock(layer, nn.LayerNorm) and len(layer.normalized_shape) == 1 and layer.bias is not None


def is_stock_mlp(mlp: Any) -> bool:
    """``is_stock`` for an ``MLP`` and its layers."""
    return (
        is_stock(mlp, MLP)
        and is_stock(act := mlp.act, nn.GELU)
        and act.approximate == "none"
        and is_stock(first := mlp.fc1, nn.Linear)
        and is_stock(second := mlp.fc2, nn.Linear)
        and first.bias is not None
        and second.bias is not None
    )


def apply_norm(layer: Any, x: Tensor) -> Tensor:
    """``layer(x)``."""
    return functional.layer_norm(x, layer.weight, layer.bias, layer.eps) if is_stock_norm(layer) else layer(x)
