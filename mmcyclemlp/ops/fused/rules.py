"""Dispatch, autograd and autocast rules, in the form that all our operators share."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.library import CustomOpDef

_autocast_rules = torch.library.Library("mmcyclemlp", "FRAGMENT")
_PLAIN_TYPES = (Tensor, torch.nn.Parameter)


def is_unwatched(*values: object) -> bool:
    """Whether no autograd, autocast, tracer or tensor subclass needs to see an op on ``values``."""
    if torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack() or torch._C._is_any_autocast_enabled():
        return False
    records = torch.is_grad_enabled()
    tensors = [value for value in values if isinstance(value, Tensor)]
    watched = [type(t) not in _PLAIN_TYPES or (records and t.requires_grad) for t in tensors]
    # Batched gradients come as plain tensors, and only the dispatcher can loop over them.
    return not (any(watched) or torch._C._functorch.is_legacy_batchedtensor(tensors[0]))


def call(op: CustomOpDef, *args: object) -> Any:
    """``op(*args)``, without the dispatcher where it has nothing to do: it costs as much as a small kernel."""
    return op._init_fn(*args) if is_unwatched(*args) else op(*args)


def register_gradient(
    op: CustomOpDef, gradient: Callable[..., Sequence[Tensor | None]], specification: Callable[..., Tensor]
) -> None:
    """Differentiate ``op`` with ``gradient(grad, needed, *inputs, *extra_outputs)``.

    It returns the gradients of the leading inputs. Kernels have no derivatives of their own, so
    under ``create_graph=True`` autograd goes through ``specification(*inputs)`` instead.
    """

    def setup(ctx: Any, inputs: tuple, output: Tensor | tuple[Tensor, ...]) -> None:
        extras = () if isinstance(output, Tensor) else output[1:]
        ctx.mark_non_differentiable(*extras)
        ctx.set_materialize_grads(False)
        values = (*inputs, *extras)
        ctx.constants = [None if isinstance(value, Tensor) else value for value in values]
        ctx.save_for_backward(*(value if isinstance(value, Tensor) else None for value in values))

    def backward(ctx: Any, grad: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
        needed = ctx.needs_input_grad
        if grad is None:
            return (None,) * len(needed)
        values = [c if t is None else t for t, c in zip(ctx.saved_tensors, ctx.constants, strict=True)]
        if torch.is_grad_enabled():
            # Fresh views keep the derivatives partial where one input was computed from another.
            inputs = [value.view_as(value) if need else value for value, need in zip(values, needed, strict=False)]
            wanted = [value for value, need in zip(inputs, needed, strict=True) if need]
            found = iter(torch.autograd.grad(specification(*inputs), wanted, grad, create_graph=True))
            return tuple(next(found) if need else None for need in needed)
        grads = gradient(grad, list(needed), *values)
        return tuple(grads[i] if need else None for i, need in enumerate(needed))

    op.register_autograd(backward, setup_context=setup)


def register_autocast(name: str, lowered: Sequence[int]) -> None:
    """Under autocast, cast the arguments at the ``lowered`` positions to its type, as ``F.linear`` does."""
    op = getattr(torch.ops.mmcyclemlp, name).default

    def rule_for(device_type: str) -> Callable[..., Any]:
        def rule(*args: Any) -> Any:
            dtype = torch.get_autocast_dtype(device_type)
            cast = [
                arg.to(dtype) if i in lowered and arg is not None and arg.dtype != torch.float64 else arg
                for i, arg in enumerate(args)
            ]
            with torch.autocast(device_type, enabled=False):
                return op(*cast)

        return rule

    for device_type in ("cpu", "cuda"):
        _autocast_rules.impl(name, rule_for(device_type), f"Autocast{device_type.upper()}")
