"""Read a video's frames."""

import os
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from ..errors import InputError
from ..system import log

_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv")
_USUAL_RATE = 25.0
_ANNOUNCED_SHARE = 0.9  # A sound file may announce a few frames too many, if its sound track is longer.


def is_video(path: str) -> bool:
    return path.lower().endswith(_SUFFIXES)


def name_for_opencv(path: str | Path) -> str:
    """An absolute path, which FFmpeg cannot take for an address."""
    name = os.path.abspath(path)
    if any("\ud800" <= letter <= "\udfff" for letter in name):  # OpenCV would crash.
        raise InputError(f"{name!a}: a video's path must be valid UTF-8. Rename it.")
    return name


class Video:
    """``rate`` is in frames a second. ``length`` is the count of frames that the file announces."""

    def __init__(self, path: str) -> None:
        if not os.path.isfile(path):
            raise InputError(f"{path}: no such file")
        self._path, self._capture, self._frames_read = path, cv2.VideoCapture(name_for_opencv(path)), 0
        self._capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)  # Phones store their videos on their side.
        self.rate = self._capture.get(cv2.CAP_PROP_FPS) or _USUAL_RATE
        self.length = max(0, int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT)))

    def frames(self) -> Iterator[np.ndarray]:
        """Each as an upright BGR image."""
        try:
            while (frame := self._capture.read()[1]) is not None:
                self._frames_read += 1
                yield frame
        finally:
            self._capture.release()

    def require_all_frames_read(self) -> None:
        if not self._frames_read:
            raise InputError(f"{self._path}: damaged, or in a codec that OpenCV lacks. Save it as H.264 in MP4.")
        shortfall = (
            f"{self._path}: only {self._frames_read} of the {self.length} frames that it announces could be read"
        )
        if self._frames_read + 1 < _ANNOUNCED_SHARE * self.length:
            raise InputError(f"{shortfall}. Their results are saved.")
        if self._frames_read + 1 < self.length:
            log(shortfall)


def announced_length(path: str) -> int:
    try:
        return Video(path).length
    except InputError:  # It is reported in its turn.
        return 1
