"""Which back end runs, and why."""

import functools
import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from ..compat import torch_internals
from . import triton
from .composed.kernels import kernels
from .cpu import backend as cpu

REFERENCE = "reference"
BACKENDS = {backend.name: backend for backend in (cpu.BACKEND, triton.BACKEND)}
_DEFAULTS = {"cpu": "cpp", "cuda": "triton"}


class _Choice(threading.local):
    forced: str | None = None


_choice = _Choice()


def _try_out(name: str, device_type: str) -> None:
    """Run one kernel, since Triton compiles nothing until then."""
    if torch_internals.MISSING:
        raise RuntimeError(f"torch {torch.__version__} has no {torch_internals.MISSING}, which the kernels need")
    x = torch.arange(1, 4, dtype=torch.float32, device=device_type).view(1, 1, 3, 1)
    out = x.new_empty(3, 1)
    kernels(name).taps(torch.tensor([[[0, 1]]], device=device_type)).spread(x, 0, out)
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
        _try_out(name, device_type)
    except Exception as error:  # No compiler, no Triton, a GPU that it does not support: the list is open.
        logging.getLogger("mmcyclemlp").warning("Running the slower plain PyTorch path on %s: %s", device_type, error)
        return REFERENCE, str(error)
    return name, f"the default on {device_type}"


@torch.compiler.assume_constant_result
def _default(device_type: str) -> tuple[str, str]:
    return default_backend(device_type)


def choose_backend(x: Tensor) -> tuple[str, str]:
    """The back end that an op on ``x`` would run on now, and the reason."""
    if not torch_internals.MISSING:
        if torch_internals.is_transformed() or torch.compiler.is_exporting() or torch.jit.is_tracing():
            return REFERENCE, "exports, torch.func and forward-mode AD take standard ops only"
        if _choice.forced:
            return _choice.forced, "ops.backend asks for it"
    return _default(x.device.type)


def backend_for(x: Tensor) -> str:
    """The name of the back end that an op on ``x`` would run on now."""
    return choose_backend(x)[0]


@contextmanager
def backend(name: str) -> Iterator[None]:
    """Force a back end in this thread. One that cannot run raises instead of falling back."""
    if name != REFERENCE:
        if name not in BACKENDS:
            raise ValueError(f"Unknown back end {name!r}; choose from {[REFERENCE, *BACKENDS]}")
        if torch_internals.MISSING:
            raise RuntimeError(f"The {name} back end needs {torch_internals.MISSING}, which this torch lacks")
        kernels(name)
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
