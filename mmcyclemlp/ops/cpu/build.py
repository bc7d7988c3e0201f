"""Compile ``csrc/`` against the installed torch, once, into a per-user cache."""

import functools
import hashlib
import logging
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import torch
from filelock import FileLock

SOURCES = Path(__file__).parent / "csrc"
_VECTOR_FLAGS = {
    "AVX2": ["-mavx2", "-mfma", "-mf16c"],
    "AVX512": ["-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mfma", "-mf16c"],
}


class BuildError(RuntimeError):
    """The kernels cannot be compiled on this machine."""


def _flags() -> list[str]:
    flags = ["-O3", "-fno-math-errno", "-ffp-contract=fast"]
    if sys.platform == "linux":
        flags.append("-fopenmp")
    capability = torch.backends.cpu.get_cpu_capability()
    if capability in _VECTOR_FLAGS:
        flags += [f"-DCPU_CAPABILITY={capability}", f"-DCPU_CAPABILITY_{capability}"]
        flags += _VECTOR_FLAGS[capability]
    return flags


def library_path() -> Path:
    """Where the kernels for these sources, this torch and this kind of CPU belong."""
    key = hashlib.sha256(repr((torch.__version__, platform.machine(), platform.libc_ver(), _flags())).encode())
    for source in sorted(SOURCES.rglob("*.*")):
        key.update(source.read_bytes())
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    cache = Path(os.environ.get("MMCYCLEMLP_CACHE") or user_cache / "mmcyclemlp")
    return cache.absolute() / f"kernels-{key.hexdigest()[:16]}.so"


def _is_whole(library: Path) -> bool:
    """Whether the library is as it was compiled. Loading a truncated one would end the process with SIGBUS."""
    record = library.with_suffix(".sha256")
    return library.exists() and record.exists() and record.read_bytes() == _digest(library)


def _digest(library: Path) -> bytes:
    return hashlib.sha256(library.read_bytes()).hexdigest().encode()


def build() -> Path:
    """Compile the kernels unless they are cached, and return the library's path."""
    library = library_path()
    if _is_whole(library):
        return library
    compiler = os.environ.get("CXX", "c++")
    if shutil.which(compiler) is None:
        raise BuildError(f"no C++ compiler ({compiler!r} was not found; install g++ or set CXX)")
    library.parent.mkdir(parents=True, exist_ok=True)
    # The system releases the lock of a killed build, and the rename hides its half-written file.
    with FileLock(library.with_suffix(".lock")):
        if not _is_whole(library):
            logging.getLogger("mmcyclemlp").warning("Compiling the CPU kernels, once, into %s", library)
            partial = library.with_suffix(f".{os.getpid()}.partial")
            _compile(compiler, partial)
            library.with_suffix(".sha256").write_bytes(_digest(partial))
            partial.replace(library)
    return library


@functools.cache
def load() -> None:
    """Make the kernels available as ``torch.ops.mmcyclemlp_cpp``."""
    torch.ops.load_library(str(build()))


def _compile(compiler: str, output: Path) -> None:
    # One file needs one command, so there is no ninja to find and no build folder to go stale.
    root = Path(torch.__file__).parent
    command = [
        compiler,
        "-std=c++20",
        "-shared",
        "-fPIC",
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        *_flags(),
        f"-isystem{root / 'include'}",
        str(SOURCES / "library.cpp"),
        f"-L{root / 'lib'}",
        "-lc10",
        "-ltorch_cpu",
        f"-o{output}",
    ]
    result = subprocess.run(command, capture_output=True, check=False)
    if result.returncode:
        log = library_path().with_suffix(".log")
        log.write_bytes(result.stdout + result.stderr)
        raise BuildError(f"{compiler} failed (it must support C++20); its output is in {log}")
