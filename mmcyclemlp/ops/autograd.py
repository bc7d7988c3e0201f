"""Dispatch, autograd and autocast rules, in the form that all our operators share."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.library import CustomOpDef

from ..compat.torch_internals import has_dispatch_mode, is_any_autocast_enabled, is_batched, without_autocast

_autocast_rules = torch.library.Library("mmcyclemlp", "FRAGMENT")
PLAIN_TYPES = {Tensor, torch.nn.Parameter, type(None)}


def is_traced() -> bool:
    """Whether a compiler or a dispatch mode is watching the ops."""
    return torch.compiler.is_compiling() or has_dispatch_mode()


def is_plain(*tensors: Tensor | None) -> bool:
    """Whether no tracer or tensor subclass needs to see an op on ``tensors``."""
    return not is_traced() and PLAIN_TYPES.issuperset(map(type, tensors))


def is_recorded(*tensors: Tensor | None) -> bool:
    """Whether autograd needs to see an op on ``tensors``."""
    return torch.is_grad_enabled() and any(tensor is not None and tensor.requires_grad for tensor in tensors)


def product_dtype(x: Tensor) -> torch.dtype:
    """The type in which ``F.linear`` would multiply ``x`` now."""
    if is_any_autocast_enabled() and x.dtype != torch.float64 and torch.is_autocast_enabled(x.device.type):
        return torch.get_autocast_dtype(x.device.type)
    return x.dtype


def operator(name: str) -> Callable[[Callable[..., Any]], Any]:
    """Register a function as ``torch.ops.mmcyclemlp.NAME``. The function itself stays at hand as ``kernel``."""

    def register(function: Callable[..., Any]) -> CustomOpDef:
        op: Any = torch.library.custom_op(f"mmcyclemlp::{name}", function, mutates_args=())
        op.kernel = function
        return op

    return register


def call(op: Any, *args: object) -> Any:
    """``op(*args)``, without the dispatcher where it has nothing to do: it costs as much as a small kernel."""
    tensors = [arg for arg in args if isinstance(arg, Tensor)]
    is_direct = is_plain(*tensors) and not (is_recorded(*tensors) or is_any_autocast_enabled())
    return op.kernel(*args) if is_direct else op(*args)


def is_beyond_kernels(grad: Tensor) -> bool:
    """Whether a backward pass is itself recorded, or batched. Kernels have neither derivatives nor batching rules."""
    return torch.is_grad_enabled() or is_batched(grad)


def differentiate(
    specification: Callable[..., Tensor], values: Sequence[Any], needed: Sequence[bool], grad: Tensor, *settings: Any
) -> tuple[Tensor | None, ...]:
    """The ``needed`` gradients of the leading ``values``, by autograd through ``specification``."""
    with torch.enable_grad():
        # Fresh views keep the derivatives partial where one input was computed from another.
        inputs = [value.view_as(value) if need else value for value, need in zip(values, needed, strict=False)]
        out = specification(*inputs, *settings)
    wanted = [value for value, need in zip(inputs, needed, strict=True) if need]
    found = iter(torch.autograd.grad(out, wanted, grad, create_graph=torch.is_grad_enabled()))
    return tuple(next(found) if need else None for need in needed)


class Fused(NamedTuple):
    """Kernels that autograd sees as one node. They take a map ``x``, other ``tensors``, and ``settings`` of any kind.

    Attributes:
        forward: ``(settings, x, tensors, for_backward)`` gives the result, and what to save.
        backward: ``(settings, x, tensors, saved, grad, train_weights)`` gives the gradients of ``x`` and ``tensors``.
            Without ``train_weights``, none is needed after the first two tensors, which in a block are the norm's.
        specification: ``(settings, x, tensors)`` is the result in plain PyTorch.
    """

    forward: Callable[..., tuple[Tensor, Sequence[Tensor | None]]]
    backward: Callable[..., Sequence[Tensor | None]]
    specification: Callable[..., Tensor]

    def run(self, settings: Any, x: Tensor, tensors: Sequence[Tensor | None]) -> Tensor:
        x, tensors = x.contiguous(), [None if tensor is None else tensor.contiguous() for tensor in tensors]
        with without_autocast():
            if is_recorded(x, *tensors):
                return _FusedNode.apply(self, settings, x, *tensors)
            return self.forward(settings, x, tensors, False)[0]


class _FusedNode(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, fused: Fused, settings: Any, x: Tensor, *tensors: Tensor | None) -> Tensor:
        out, saved = fused.forward(settings, x, tensors, True)
        ctx.fused, ctx.settings = fused, settings
        ctx.save_for_backward(x, *tensors, *saved)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        fused, settings, needed, values = ctx.fused, ctx.settings, ctx.needs_input_grad[2:], ctx.saved_tensors
        x, tensors, saved = values[0], values[1 : len(needed)], values[len(needed) :]

        def specification(x: Tensor, *tensors: Any) -> Tensor:
            return fused.specification(settings, x, tensors).to(grad.dtype)

        with without_autocast():
            if is_beyond_kernels(grad) or not is_plain(grad):
                return None, None, *differentiate(specification, [x, *tensors], needed, grad)
            return None, None, *fused.backward(settings, x, tensors, saved, grad.contiguous(), any(needed[3:]))


def register_gradient(
    op: CustomOpDef, gradient: Callable[..., Sequence[Tensor | None]], specification: Callable[..., Tensor]
) -> None:
    """Differentiate ``op`` with ``gradient(grad, needed, *inputs, *extra_outputs)``.

    It returns the gradients of the leading inputs. Where ``is_beyond_kernels``, autograd goes through
    ``specification(*inputs)`` instead.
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
        if is_beyond_kernels(grad):
            return differentiate(specification, values, needed, grad)
        grads = gradient(grad, list(needed), *values)
        return tuple(grads[i] if need else None for i, need in enumerate(needed))

    op.register_autograd(backward, setup_context=setup)


def register_autocast(name: str, lowered: Sequence[int]) -> None:
    """Under autocast, cast the arguments at the ``lowered`` positions to its type, as ``F.linear`` does."""
    op = getattr(torch.ops.mmcyclemlp, name).default

    def rule(*args: Any) -> Any:
        cast = [arg.to(product_dtype(arg)) if i in lowered and arg is not None else arg for i, arg in enumerate(args)]
        with torch.autocast("cpu", enabled=False):
            return op(*cast)

    _autocast_rules.impl(name, rule, "AutocastCPU")
