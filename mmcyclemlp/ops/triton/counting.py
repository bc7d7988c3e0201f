"""Count what the GPU route would launch and move. It needs no GPU, and computes nothing."""

import functools
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from ...compat.torch_internals import dispatch_mode_class, fake_tensor_classes
from .. import autograd
from . import kernels, mixer

_FREE = ("empty", "new_empty", "_unsafe_view", "detach", "lift_fresh", "device", "promote_types")
_WAITS = ("_local_scalar_dense", "nonzero", "_unique2", "masked_select", "equal")


def _bytes_in(values: Any) -> int:
    if isinstance(values, list | tuple):
        return sum(map(_bytes_in, values))
    if not isinstance(values, Tensor):
        return 0
    stored = [size for size, stride in zip(values.shape, values.stride(), strict=True) if stride]
    return torch.Size(stored).numel() * values.element_size()


class Launches(dispatch_mode_class()):  # type: ignore[misc]
    """A launch is a Triton kernel, or an ATen op that is neither a view nor an allocation.

    ``bytes`` adds up the inputs and outputs of each. ``waits`` are the ops whose result the host needs at once.
    """

    def __init__(self) -> None:
        super().__init__()
        self.names: Counter[str] = Counter()
        self.bytes = self.waits = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        out, name = func(*args, **(kwargs or {})), func.overloadpacket.__name__
        if not (func.is_view or name.startswith(_FREE)):
            self.names[name] += 1
            self.bytes += _bytes_in([args, out])
            indices = args[1] if name == "index" else ()
            self.waits += name in _WAITS or any(index is not None and index.dtype == torch.bool for index in indices)
        return out

    def launch(self, kernel: Any, count: int, *arguments: Any) -> None:
        devices = {argument.device for argument in arguments if isinstance(argument, Tensor)}
        assert len(devices) == 1, f"{kernel.__name__} would get tensors on {devices}"
        self.names[f"triton {kernel.__name__}"] += 1
        self.bytes += _bytes_in(arguments)


@contextmanager
def without_data() -> Iterator[None]:
    """Tensors that are made inside have shapes and devices, but no values. The Triton route takes them."""
    mode, tensor = fake_tensor_classes()
    with mode(allow_non_fake_inputs=True), mock.patch.object(mixer, "_zeros", functools.cache(mixer.zeros)):
        autograd.PLAIN_TYPES.add(tensor)
        try:
            yield
        finally:
            autograd.PLAIN_TYPES.remove(tensor)


@contextmanager
def counting() -> Iterator[Launches]:
    """The Triton kernels do not run inside, so their results are garbage."""
    launches = Launches()
    with (
        mock.patch.object(kernels, "_launch", launches.launch),
        mock.patch.object(autograd, "has_dispatch_mode", return_value=False),
        launches,
    ):
        yield launches
