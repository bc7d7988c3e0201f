"""Save pictures as the frames of an MP4 file."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from ..data.video import name_for_opencv
from ..errors import InputError
from .pictures import VIDEO_MARK


@contextmanager
def video_file(path: Path, rate: float) -> Iterator[Callable[[Image.Image], None]]:
    """Yields a function that adds a frame. A video that is cut short still plays."""
    writer: Any = None

    def add(picture: Image.Image) -> None:
        nonlocal writer
        if writer is None:
            path.parent.mkdir(parents=True, exist_ok=True)
            writer = cv2.VideoWriter(name_for_opencv(path), cv2.VideoWriter.fourcc(*"mp4v"), rate, picture.size)
        if not writer.isOpened():
            raise InputError(f"{path}: cannot write a video there")
        writer.write(cv2.cvtColor(np.asarray(picture), cv2.COLOR_RGB2BGR))

    try:
        yield add
    finally:
        if writer is not None and writer.isOpened():
            writer.release()
            with path.open("ab") as file:
                file.write(VIDEO_MARK)
