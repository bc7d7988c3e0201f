"""Save pictures and masks. Each carries a mark, so that none can replace a user's image or be taken for one."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from ..errors import InputError, first_few

_MARK = "Made by mmcyclemlp"
VIDEO_MARK = (8 + len(_MARK)).to_bytes(4) + b"free" + _MARK.encode()  # A box that MP4's players skip.


def is_ours(path: str | Path) -> bool:
    """Whether ``save_picture`` or ``video_file`` wrote this file."""
    try:
        if str(path).endswith(".mp4"):
            with open(path, "rb") as file:
                file.seek(-len(VIDEO_MARK), os.SEEK_END)
                return file.read() == VIDEO_MARK
        with Image.open(path) as image:
            return image.info.get("comment") in (_MARK, _MARK.encode())
    except (OSError, ValueError, Image.DecompressionBombError):
        return False


def require_replaceable(paths: Iterable[Path]) -> None:
    """Refuse to write where anything but an earlier result lies."""
    if foreign := [path for path in paths if os.path.lexists(path) and not is_ours(path)]:
        raise InputError(f"The results would replace your own files: {first_few(foreign, 3)}. Choose another folder.")


def save_picture(image: Image.Image, path: Path, **options: Any) -> None:
    """Save a JPEG or a PNG, as the name says. ``options`` are those of Pillow's ``save``."""
    text = PngInfo()
    text.add_text("comment", _MARK)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        image.save(path, quality=90, comment=_MARK, pnginfo=text, **options)
    except OSError as error:
        raise InputError(f"{path}: cannot write it ({error.strerror or error})") from error
