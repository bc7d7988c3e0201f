"""Claim a work directory, so that no run writes over another's checkpoints."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ..errors import InputError, some


@contextmanager
def claimed(work_dir: Path, resuming: bool, overwrite: bool) -> Iterator[None]:
    """Hold ``work_dir`` for one training run. The lock ends with the process, however it ends."""
    try:
        work_dir.mkdir(parents=True, exist_ok=True)
        lock = FileLock(work_dir / ".lock", timeout=5).acquire()
    except Timeout:
        raise InputError(f"{work_dir}: another run is training here. Choose another --work-dir.") from None
    except OSError as error:
        raise InputError(f"{work_dir}: cannot write there ({error.strerror}). Choose another --work-dir.") from error
    with lock:
        patterns = ("epoch_*.pth", "iter_*.pth", "best_*.pth", "interrupted_*.pth")
        saved = sorted(path.name for pattern in patterns for path in work_dir.glob(pattern))
        if saved and not (resuming or overwrite):
            raise InputError(
                f"{work_dir} holds another run's checkpoints ({some(saved, 3)}). Continue it with --resume, "
                "choose another --work-dir, or replace it with --overwrite."
            )
        for partial in work_dir.glob(".*.partial"):
            partial.unlink(missing_ok=True)
        yield
