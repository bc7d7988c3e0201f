"""Read a video's frames."""

import os
from collections.abc import Iterator

import cv2
import numpy as np

from ..errors import InputError
from ..system import log

_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv")
_USUAL_RATE = 25.0


def is_video(path: str) -> bool:
    return path.lower().endswith(_SUFFIXES)


class Video:
    """``rate`` is in frames a second. ``length`` is the count of frames that the file announces."""

    def __init__(self, path: str) -> None:
        if not os.path.isfile(path):
            raise InputError(f"{path}: no such file")
        self._path, self._capture = path, cv2.VideoCapture(os.path.abspath(path))
        self._capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)  # Phones store their videos on their side.
        self.rate = self._capture.get(cv2.CAP_PROP_FPS) or _USUAL_RATE
        self.length = max(0, int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT)))

    def frames(self) -> Iterator[np.ndarray]:
        """Each as an upright BGR image."""
        count = 0
        try:
            while (frame := self._capture.read()[1]) is not None:
                count += 1
                yield frame
        finally:
            self._capture.release()
        if not count:
            raise InputError(f"{self._path}: damaged, or in a codec that OpenCV lacks. Save it as H.264 in MP4.")
        if count < self.length - self.rate:  # The announced count may follow a longer sound track.
            log(f"{self._path}: only {count} of the {self.length} frames that it announces could be read")
