"""The pointer to a run's last checkpoint, in mmengine's form, and the best one beside it."""

import os
from pathlib import Path

from ..system import replacing

BEST_NAME = "best.pth"
_POINTER = "last_checkpoint"


def latest_checkpoint(work_dir: str | Path) -> str | None:
    """The last checkpoint that a run saved, also if its folder has been moved since."""
    pointer = Path(work_dir, _POINTER)
    if not pointer.is_file():
        return None
    saved = Path(os.fsdecode(pointer.read_bytes().strip()))
    return str(beside if (beside := pointer.with_name(saved.name)).exists() else saved)


def best_checkpoint(work_dir: str | Path) -> str | None:
    """The run's ``best.pth`` or, if it kept none, its last checkpoint."""
    latest = latest_checkpoint(work_dir)
    return str(best) if latest and (best := Path(latest).with_name(BEST_NAME)).is_file() else latest


def mark_latest(work_dir: str | Path, checkpoint: str | Path) -> None:
    """Point at ``checkpoint``, atomically."""
    with replacing(Path(work_dir, _POINTER)) as partial:
        partial.write_bytes(os.fsencode(checkpoint))


def forget_latest(work_dir: str | Path) -> None:
    """Keep a later ``--resume`` from continuing the run that is being replaced."""
    Path(work_dir, _POINTER).unlink(missing_ok=True)
