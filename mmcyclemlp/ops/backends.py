"""Which back end runs, and why. A back end is a module with the ops of ``cpu/backend.py``."""

import functools
import importlib
import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from ..compat import torch_internals
from . import self_check
from .autograd import is_plain, product_dtype
from .cpu import backend as cpu
from .cpu.build import load

REFERENCE = "reference"
BACKENDS: dict[str, Any] = {"cpp": cpu}  # Triton's joins when it is first needed.
_DEFAULTS = {"cpu": "cpp", "cuda": "triton"}


class _Choice(threading.local):
    forced: str | None = None


_choice = _Choice()


def loaded(name: str) -> Any:
    """A back end, compiled or imported if need be."""
    if name not in _DEFAULTS.values():
        raise ValueError(f"Unknown back end {name!r}; choose from {[REFERENCE, *_DEFAULTS.values()]}")
    if torch_internals.MISSING:
        raise RuntimeError(f"torch {torch.__version__} has no {torch_internals.MISSING}, which the kernels need")
    if name == "cpp":
        load()
    elif name not in BACKENDS:
        BACKENDS[name] = importlib.import_module(".triton.backend", __package__)
    return BACKENDS[name]


@functools.cache
def default_backend(device: str | torch.device, dtype: torch.dtype = torch.float32) -> tuple[str, str]:
    """The back end that products in ``dtype`` get on ``device``, and the reason. A GPU's must first pass a check."""
    if os.environ.get("MMCYCLEMLP_BACKEND") == REFERENCE:
        return REFERENCE, "MMCYCLEMLP_BACKEND asks for it"
    device = torch.device(device)
    name = _DEFAULTS.get(device.type)
    if name is None:
        return REFERENCE, f"there are no kernels for {device.type}"
    try:
        kernels = loaded(name)
        if name == "triton":
            self_check.require_agreement(kernels, device, dtype)
    except torch.OutOfMemoryError:  # No verdict on the kernels, so it must not be remembered.
        raise
    except Exception as error:  # No compiler, no Triton, a GPU that it does not support: the list is open.
        logging.getLogger("mmcyclemlp").warning("Running the slower plain PyTorch path on %s: %s", device, error)
        return REFERENCE, str(error)
    return name, f"the default on {device.type}"


@torch.compiler.assume_constant_result
def _default_for(device_type: str) -> tuple[str, str]:
    return default_backend(device_type)


def choose_backend(x: Tensor) -> tuple[str, str]:
    """The back end that an op on ``x`` would run on now, and the reason."""
    if torch_internals.MISSING:
        return _default_for(x.device.type)
    if torch_internals.is_transformed() or torch.compiler.is_exporting() or torch.jit.is_tracing():
        return REFERENCE, "exports, torch.func and forward-mode AD take standard ops only"
    forced = _choice.forced
    is_triton = forced == "triton" if forced else x.is_cuda
    if is_triton and not (is_plain(x) and x.numel()):
        return REFERENCE, "the Triton kernels take no traced or empty tensors"
    if forced:
        return forced, "ops.backend asks for it"
    return default_backend(x.device, product_dtype(x)) if is_triton else _default_for(x.device.type)


def backend_for(x: Tensor) -> str:
    """The name of the back end that an op on ``x`` would run on now."""
    return choose_backend(x)[0]


@contextmanager
def backend(name: str) -> Iterator[None]:
    """Force a back end in this thread. One that cannot run raises instead of falling back."""
    if name != REFERENCE:
        loaded(name)
    previous, _choice.forced = _choice.forced, name
    try:
        yield
    finally:
        _choice.forced = previous


def checkpointed(block: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """``block(x)``, recomputed in the backward pass on the same back end."""
    if not torch.is_grad_enabled():
        return block(x)
    if torch.compiler.is_compiling():
        return checkpoint(block, x, use_reentrant=False)
    name = backend_for(x)

    def run(x: Tensor) -> Tensor:
        with backend(name):  # The backward pass may come after the caller's `with backend(...)` has ended.
            return block(x)

    return checkpoint(run, x, use_reentrant=False)
