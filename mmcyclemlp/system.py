"""What every layer needs from the system: whole files, signals, the count of cores, and a quiet process."""

import atexit
import collections
import ctypes
import errno
import gc
import logging
import os
import platform
import signal
import sys
import threading
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .errors import InputError

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # From glibc's malloc.h.
_FEW_CORES = 8
_process_is_ours = False
STOP_SIGNALS = tuple(getattr(signal, name) for name in ("SIGTERM", "SIGINT", "SIGHUP") if hasattr(signal, name))


@contextmanager
def replacing(path: str | Path) -> Iterator[Path]:
    """A path to write to, which takes the place of ``path`` once the block has ended well and its bytes are on disk."""
    path = Path(path)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except (OSError, RuntimeError) as error:
        # torch.save turns a failed write into a RuntimeError of its own.
        cause = error if isinstance(error, OSError) else error.__context__
        if not isinstance(cause, OSError):
            raise
        raise InputError(f"{path}: cannot write it ({cause.strerror}). Earlier files are untouched.") from error
    finally:
        if partial.exists():
            partial.unlink()


@contextmanager
def reporting_full_disk(folder: str | Path) -> Iterator[None]:
    """Turn a full disk, met by any library inside the block, into a message."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise InputError(f"{error.filename or folder}: cannot write there ({error.strerror})") from error


@contextmanager
def handling(numbers: Iterable[int], handler: Callable[[int, Any], None]) -> Iterator[None]:
    """Handle signals inside the block. One that is ignored, as under nohup or in the background, stays ignored."""
    # Only the main thread can handle signals.
    previous = {n: signal.getsignal(n) for n in numbers if threading.current_thread() is threading.main_thread()}
    for number, before in previous.items():
        if before != signal.SIG_IGN:
            signal.signal(number, handler)
    try:
        yield
    finally:
        for number, before in previous.items():
            signal.signal(number, signal.SIG_DFL if before is None else before)


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    """For a block that makes millions of lasting objects, which each collection would walk again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def ahead[Result](function: Callable[[Any], Result], items: Iterable[Any], threads: int) -> Iterator[Result]:
    """``map`` on threads, never more than that many items ahead."""
    with ThreadPoolExecutor(threads) as pool:
        pending: collections.deque[Future[Result]] = collections.deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def log(text: str) -> None:
    """Print a line, into a run's log if there can be one. Importing mmengine for it would import torch."""
    if "mmengine" in sys.modules:
        sys.modules["mmengine"].print_log(text, "current")
    else:
        print(text, file=sys.stderr)


def cores() -> int:
    """The cores that this process may use. Under a scheduler, that is fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _skip_the_last_collection() -> None:
    """Triton's bindings would then list their uncollected objects as leaks, so only Python keeps a way to stderr."""
    gc.freeze()
    sys.stderr = os.fdopen(os.dup(2), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def set_up_process() -> None:
    """Settings for a process that is all ours: a command, or one of its ranks."""
    global _process_is_ours
    _process_is_ours = True
    if not sys.warnoptions:  # Deprecated calls in OpenMMLab, and remarks on metadata, are nothing to mend.
        warnings.filterwarnings("ignore", module=r"mm(engine|cv|det|seg|pretrain)\.|torch\.|PIL\.")
    logging.raiseExceptions = False  # A closed terminal or a full disk would get a traceback for each log line.
    # Full collections walk every object of torch and OpenMMLab: a second while importing, and more at exit.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(_skip_the_last_collection)
    # torch's threads spin for milliseconds while they wait, and so keep a core from the one that they wait for if
    # another program is busy. Waking many threads takes long, so large machines stay as they are.
    if cores() <= _FEW_CORES and "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")


def may_keep_freed_memory() -> bool:
    return _process_is_ours and platform.libc_ver()[0] == "glibc"


def keep_freed_memory() -> None:
    """In a process of ours, reuse freed memory as a GPU's allocator does.

    glibc hands each large tensor back to the system, and faulting it in again takes up to a fifth of a CPU step.
    """
    if may_keep_freed_memory():
        libc = ctypes.CDLL(None)
        for setting, value in ((_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, -1)):
            libc.mallopt(setting, value)
        os.register_at_fork(before=lambda: libc.malloc_trim(0))  # Or a loader's worker would keep a copy of it all.
