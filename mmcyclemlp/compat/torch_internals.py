"""The private names of torch that the fast routes need. If this torch lacks one, ``MISSING`` names it."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.nn.modules import module as all_modules

_HOOKS = ("forward_hooks", "forward_pre_hooks", "backward_hooks", "backward_pre_hooks")
_NEEDED = (
    "_C._DisableAutocast",
    "_foreach_copy_",
    "_softmax_backward_data",
    "_C._are_functorch_transforms_active",
    "_C._functorch.is_legacy_batchedtensor",
    "_C._is_any_autocast_enabled",
    "_C._len_torch_dispatch_stack",
    "autograd.forward_ad._current_level",
    *(f"nn.modules.module._global_{name}" for name in _HOOKS),
)


def _lookup(name: str) -> Any:
    found: Any = torch
    for part in name.split("."):
        found = getattr(found, part, None)
    return found


def find_missing() -> str | None:
    absent = [f"torch.{name}" for name in _NEEDED if _lookup(name) is None]
    absent += [f"Module._{name}" for name in (*_HOOKS, "parameters", "modules") if not hasattr(nn.Module(), f"_{name}")]
    return next(iter(absent), None)


MISSING = find_missing()


def is_transformed() -> bool:
    """Whether torch.func or forward-mode AD is at work. Neither can see into a custom op."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_batched(grad: Tensor) -> bool:
    return torch._C._functorch.is_legacy_batchedtensor(grad) or torch._C._are_functorch_transforms_active()


def has_dispatch_mode() -> bool:
    return bool(torch._C._len_torch_dispatch_stack())


def is_any_autocast_enabled() -> bool:
    return torch._C._is_any_autocast_enabled()


def without_autocast() -> Any:
    """A context that costs a tenth of ``torch.autocast(enabled=False)``."""
    return torch._C._DisableAutocast()


def cast_together(tensors: list[Tensor], dtype: torch.dtype) -> list[Tensor]:
    """``tensors`` in ``dtype``, by at most one launch."""
    if all(tensor.dtype == dtype for tensor in tensors):
        return tensors
    copies = [torch.empty_like(tensor, dtype=dtype) for tensor in tensors]
    torch._foreach_copy_(copies, tensors)
    return copies


def softmax_backward(grad: Tensor, out: Tensor) -> Tensor:
    """Over the last axis."""
    return torch._softmax_backward_data(grad, out, -1, out.dtype)


def has_global_hooks() -> bool:
    return bool(
        all_modules._global_forward_hooks
        or all_modules._global_forward_pre_hooks
        or all_modules._global_backward_hooks
        or all_modules._global_backward_pre_hooks
    )


def parts_unless_hooked(module: nn.Module) -> tuple[dict[str, Any], dict[str, Any]] | None:
    """A module's own parameters and children, by name. Reading them as attributes takes several times as long."""
    if module._forward_hooks or module._forward_pre_hooks or module._backward_hooks or module._backward_pre_hooks:
        return None
    return module._parameters, module._modules


def is_hooked(module: nn.Module, *harmless: Any) -> bool:
    """Whether a forward pass must call ``module``, for hooks other than the ``harmless`` ones."""
    if MISSING or has_global_hooks() or "forward" in module.__dict__:
        return True
    return any(hook not in harmless for hook in (*module._forward_hooks.values(), *module._forward_pre_hooks.values()))


def dispatch_mode_class() -> Any:
    from torch.utils._python_dispatch import TorchDispatchMode

    return TorchDispatchMode


def fake_tensor_classes() -> tuple[Any, Any]:
    from torch._subclasses import FakeTensor, FakeTensorMode

    return FakeTensorMode, FakeTensor


def has_onednn_product() -> bool:
    return _lookup("ops.mkldnn._linear_pointwise") is not None


def onednn_product(a: Tensor, b: Tensor) -> Tensor:
    """``a @ b.T`` in oneDNN, where ATen would call MKL."""
    return torch.ops.mkldnn._linear_pointwise(a, b, None, "none", [], "")


def onednn_multiplies(dtype: torch.dtype) -> bool:
    """Whether the processor has instructions for products in this half type, and oneDNN uses them."""
    checks = [f"ops.mkldnn._is_mkldnn_{'fp16' if dtype == torch.float16 else 'bf16'}_supported"]
    if dtype == torch.bfloat16 and torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        checks.append("cpu._is_avx512_bf16_supported")  # On x86, oneDNN also offers an emulation.
    return all(check is not None and check() for check in map(_lookup, checks))
