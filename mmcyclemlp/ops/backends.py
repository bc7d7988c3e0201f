"""Which back end runs, and why."""

import functools
import importlib
import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .kernels import Kernels

REFERENCE = "reference"
_KERNEL_MODULES = {"cpp": ".cpp.kernels", "triton": ".triton.kernels"}
_DEFAULTS = {"cpu": "cpp", "cuda": "triton"}


class _Choice(threading.local):
    forced: str | None = None


_choice = _Choice()


@functools.cache
def kernels(name: str) -> Kernels:
    """The kernels of a back end, compiled if need be."""
    return cast(Kernels, importlib.import_module(_KERNEL_MODULES[name], __package__))


def _try_out(impl: Kernels, device_type: str) -> None:
    """Run one kernel, since Triton compiles nothing until then."""
    x = torch.arange(1, 4, dtype=torch.float32, device=device_type).view(1, 1, 3, 1)
    out = x.new_empty(3, 1)
    impl.columns(torch.tensor([[[0, 1]]], device=device_type)).spread(x, 0, out)
    if out.flatten().tolist() != [2, 3, 0]:
        raise RuntimeError("the shift kernel gave a wrong result")


@functools.cache
def default_backend(device_type: str) -> tuple[str, str]:
    """The back end that tensors on this kind of device get, and the reason."""
    if os.environ.get("MMCYCLEMLP_BACKEND") == REFERENCE:
        return REFERENCE, "MMCYCLEMLP_BACKEND asks for it"
    name = _DEFAULTS.get(device_type)
    if name is None:
        return REFERENCE, f"there are no kernels for {device_type}"
    try:
        _try_out(kernels(name), device_type)
    except Exception as error:  # No compiler, no Triton, a GPU that it does not support: the list is open.
        logging.getLogger("mmcyclemlp").warning("Running the slower plain PyTorch path on %s: %s", device_type, error)
        return REFERENCE, str(error)
    return name, f"the default on {device_type}"


@torch.compiler.assume_constant_result
def _default_name(device_type: str) -> str:
    return default_backend(device_type)[0]


def backend_for(x: Tensor) -> str:
    """The name of the back end that an op on ``x`` would run on now."""
    # Exported graphs must hold standard ops only, and torch.func and forward-mode AD cannot see into custom ones.
    transformed = torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0
    if transformed or torch.compiler.is_exporting() or torch.jit.is_tracing():
        return REFERENCE
    return _choice.forced or _default_name(x.device.type)


@contextmanager
def backend(name: str) -> Iterator[None]:
    """Force a back end in this thread. One that cannot run raises instead of falling back."""
    if name != REFERENCE:
        if name not in _KERNEL_MODULES:
            raise ValueError(f"Unknown back end {name!r}; choose from {[REFERENCE, *_KERNEL_MODULES]}")
        kernels(name)
    previous, _choice.forced = _choice.forced, name
    try:
        yield
    finally:
        _choice.forced = previous
