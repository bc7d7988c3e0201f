"""Choose a device. mmengine chooses once, on import, and takes the CPU without a word if the GPUs cannot start."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from unittest import mock

import torch

from ..errors import InputError


def _newest_cuda_of_driver() -> tuple[int, int] | None:
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    return (version.value // 1000, version.value % 1000 // 10) if version.value else None


def unusable_gpus() -> tuple[str, str] | None:
    """The fault and its remedy, if this machine has GPUs that torch cannot start."""
    count = torch.cuda.device_count()
    if not count or torch.cuda.is_available():
        return None
    fault = f"{count} GPUs are visible, but torch {torch.__version__} (for CUDA {torch.version.cuda}) cannot use them"
    driver = _newest_cuda_of_driver()
    if driver is None:
        return fault, "Install the torch and torchvision builds for the CUDA version that nvidia-smi shows."
    return (
        f"{fault}: the driver supports up to CUDA {driver[0]}.{driver[1]}",
        f"Install the torch and torchvision builds for CUDA {driver[0]}.x (tagged cu{driver[0]}*), or a newer driver.",
    )


def choose_device(name: str | None) -> torch.device:
    """The device called ``name`` or, by default, a GPU if there is one."""
    from mmengine.device import get_device

    if (name is None or str(name).startswith("cuda")) and (problem := unusable_gpus()):
        raise InputError("{}. {} To run on the CPU instead, give --device cpu.".format(*problem))
    name = name or get_device()
    try:
        torch.empty(0, device=name if name != "cuda" or not torch.cuda.is_available() else "cpu")  # Start no GPU here.
    except (AssertionError, ImportError, RuntimeError) as error:
        raise InputError(f"The device {name!r} cannot be used: {str(error).splitlines()[0][:200]}") from error
    return torch.device(name)


@contextmanager
def tensor_cores(device: torch.device, allowed: bool = True) -> Iterator[None]:
    """Set whether a GPU's float32 products run in TF32 inside the block, as torch lets its convolutions."""
    products = torch.backends.cuda.matmul
    # torch refuses a mix of its two interfaces. The newer one can always be read, and most code reads the older.
    before = products.fp32_precision == "tf32" if hasattr(torch.backends, "fp32_precision") else products.allow_tf32
    if device.type != "cuda" or before == allowed:
        yield
        return
    products.allow_tf32 = allowed
    try:
        yield
    finally:
        products.allow_tf32 = before


@contextmanager
def mmengine_on(device: torch.device) -> Iterator[None]:
    """Make ``device`` the one that mmengine's runner uses."""
    selected = torch.cuda.device(device) if device.type == "cuda" and device.index is not None else nullcontext()
    with mock.patch("mmengine.device.utils.DEVICE", device.type), selected:
        yield
