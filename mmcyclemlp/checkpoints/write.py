"""Write a checkpoint, so that a kill or a full disk leaves the old version whole."""

from pathlib import Path
from typing import Any

import torch

from ..system import replacing

# Format 2 adds `run_record` to the stored config: the settings, the data's place and the held-out images.
FORMAT_VERSION = 2
FORMAT_KEY = "mmcyclemlp_format"


def write_checkpoint(checkpoint: dict[str, Any], path: str | Path) -> None:
    """Save ``checkpoint`` atomically, marked with the format version."""
    with replacing(path) as partial, partial.open("wb") as file:
        torch.save({**checkpoint, "meta": {**checkpoint.get("meta", {}), FORMAT_KEY: FORMAT_VERSION}}, file)
