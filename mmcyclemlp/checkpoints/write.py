"""Write files so that a kill or a full disk leaves the old version whole."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from ..errors import InputError

FORMAT_VERSION = 1
FORMAT_KEY = "mmcyclemlp_format"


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


def write_checkpoint(checkpoint: dict[str, Any], path: str | Path) -> None:
    """Save ``checkpoint`` atomically, marked with the format version."""
    with replacing(path) as partial, partial.open("wb") as file:
        torch.save({**checkpoint, "meta": {**checkpoint.get("meta", {}), FORMAT_KEY: FORMAT_VERSION}}, file)
