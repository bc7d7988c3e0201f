"""Claim a work directory, so that no run writes over another's checkpoints."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from mmengine.logging import print_log

from ..checkpoints import BEST_NAME, forget_latest, latest_checkpoint
from ..compat.config import Config, dicts_in
from ..config.origins import CFG_OPTIONS, origin_of, written_by, you
from ..config.settings import lookup
from ..errors import InputError, first_few
from ..paths import absolute
from ..results.own_files import CURVES_NAME, HISTORY_NAME, REPORT_FILES, REPORT_NAME, read_own_json
from ..results.pictures import is_ours

_CHECKPOINTS = ("epoch_*.pth", "iter_*.pth", BEST_NAME, "best_*.pth", "interrupted_*.pth")


def _moved(value: Any, old: Path, new: Path) -> Any:
    """A path into ``old``, or a list of them, as it is in ``new``."""
    if isinstance(value, list):
        return [_moved(item, old, new) for item in value]
    if isinstance(value, str) and Path(value).is_relative_to(old):
        path = new / Path(value).relative_to(old)
        return str(path) if path.exists() else value
    return value


def _follow_saved_config(config: Config) -> None:
    """A saved config that was moved or copied with its checkpoints means the folder that it is in now."""
    old, file = lookup(config, "run_record.work_dir"), Path(config.filename or "").absolute()
    if not (old and file.is_file() and latest_checkpoint(file.parent)):
        return
    for part in dicts_in(config):
        for key, value in list(part.items()):
            origin, moved = origin_of(part, str(key)), _moved(value, Path(old), file.parent)
            if origin != CFG_OPTIONS and isinstance(value, str | list) and moved != value:
                with written_by(origin or you(file.name)):
                    part[key] = moved


def choose_work_dir(config: Config, given: str | Path | None, suffix: str = "") -> Path:
    """Settle the config's ``work_dir``. By default it is the file's name, then ``suffix``."""
    _follow_saved_config(config)
    default = Path("work_dirs", Path(config.filename or "run").stem + suffix)
    config.work_dir = absolute(given or config.get("work_dir") or default)
    return Path(config.work_dir)


def _other_runs_checkpoints(work_dir: Path, resume_from: str | None) -> list[Path]:
    continues_here = resume_from is not None and (
        resume_from == latest_checkpoint(work_dir) or work_dir.resolve() == Path(resume_from).parent.resolve()
    )
    return [] if continues_here else sorted(path for pattern in _CHECKPOINTS for path in work_dir.glob(pattern))


@contextmanager
def claimed(work_dir: Path, resume_from: str | None, overwrite: bool) -> Iterator[None]:
    """Hold ``work_dir`` for one training run. The lock ends with the process, however it ends."""
    try:
        work_dir.mkdir(parents=True, exist_ok=True)
        lock = FileLock(work_dir / ".lock", timeout=5).acquire()
    except Timeout:
        raise InputError(f"{work_dir}: another run is training here. Choose another --work-dir.") from None
    except OSError as error:
        raise InputError(f"{work_dir}: cannot write there ({error.strerror}). Choose another --work-dir.") from error
    with lock:
        if (saved := _other_runs_checkpoints(work_dir, resume_from)) and not overwrite:
            resume = "--resume" if latest_checkpoint(work_dir) else "--resume FILE"
            raise InputError(
                f"{work_dir} holds another run's checkpoints ({first_few((path.name for path in saved), 3)}). "
                f"Continue it with {resume}, choose another --work-dir, or replace it with --overwrite."
            )
        for partial in work_dir.glob(".*.partial"):
            partial.unlink(missing_ok=True)
        yield


def _own_reports(work_dir: Path) -> list[Path]:
    paths = [work_dir / CURVES_NAME, work_dir / HISTORY_NAME, *(work_dir / REPORT_NAME / name for name in REPORT_FILES)]
    return [path for path in paths if is_ours(path) or read_own_json(path)]


def set_aside(work_dir: Path, resume_from: str | None, in_use: Sequence[str]) -> None:
    """Move a replaced run's checkpoints, metrics and reports away, so that none passes for the new run's."""
    if not (saved := _other_runs_checkpoints(work_dir, resume_from)):
        return
    forget_latest(work_dir)
    folder = Path(tempfile.mkdtemp(prefix=time.strftime("replaced_%Y%m%d_"), dir=work_dir))
    folder.chmod(work_dir.stat().st_mode)
    for path in (*saved, *work_dir.glob("*metrics.json"), *_own_reports(work_dir)):
        target = folder / path.relative_to(work_dir)
        target.parent.mkdir(exist_ok=True)
        move = shutil.copy2 if os.path.realpath(path) in map(os.path.realpath, in_use) else os.rename
        move(path, target)
    print_log(f"The replaced run's checkpoints are now in {folder}", "current")
