"""The pointer to a run's last checkpoint, in mmengine's form."""

import os
from pathlib import Path

from ..system import replacing

_POINTER = "last_checkpoint"


def latest_checkpoint(work_dir: str | Path) -> str | None:
    """The last checkpoint that a run saved, also if its folder has been moved since."""
    pointer = Path(work_dir, _POINTER)
    if not pointer.is_file():
        return None
    saved = Path(os.fsdecode(pointer.read_bytes().strip()))
    return str(beside if (beside := pointer.with_name(saved.name)).exists() else saved)


def mark_latest(work_dir: str | Path, checkpoint: str | Path) -> None:
    """Point at ``checkpoint``, atomically."""
    with replacing(Path(work_dir, _POINTER)) as partial:
        partial.write_bytes(os.fsencode(checkpoint))


def forget_latest(work_dir: str | Path) -> None:
    """Keep a later ``--resume`` from continuing the run that is being replaced."""
    Path(work_dir, _POINTER).unlink(missing_ok=True)
