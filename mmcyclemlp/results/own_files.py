"""Files that every run writes unasked. Each replaces only an earlier one, and a user's own does not end the run."""

import json
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine.logging import print_log
from PIL import Image

from ..system import replacing
from .json_files import write_json
from .pictures import is_ours, save_picture

CURVES_NAME, HISTORY_NAME, REPORT_NAME = "curves.png", "curves.json", "report"
REPORT_FILES = ("report.json", "confusion.png", "precision_recall.png", "worst.jpg")
_MARK = {"made_by": "mmcyclemlp"}


def is_in_the_way(path: Path, is_replaceable: bool) -> bool:
    """Whether something else lies at ``path``. The log then says so."""
    if is_replaceable or not os.path.lexists(path):
        return False
    print_log(
        f"{path} is not from an earlier run, so it stays as it is. Move it to get ours.", "current", logging.WARNING
    )
    return True


def read_own_json(path: Path) -> dict[str, Any] | None:
    """What ``replace_json`` wrote, or ``None``."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None
    return content if isinstance(content, dict) and _MARK.items() <= content.items() else None


def replace_json(content: Mapping[str, Any], path: Path) -> None:
    if not is_in_the_way(path, read_own_json(path) is not None):
        write_json(path, {**_MARK, **content})


def replace_picture(picture: Image.Image, path: Path) -> None:
    """In one step, as a viewer may be watching the file."""
    if not is_in_the_way(path, is_ours(path)):
        with replacing(path) as partial:
            save_picture(picture, partial, format={".png": "PNG", ".jpg": "JPEG"}[path.suffix], compress_level=1)
