"""Text on pictures, and places for it that leave the objects visible."""

import numpy as np
from PIL import ImageDraw

from .fonts import runs, sized

_HIDDEN_SHARE_OF_OBJECT = 0.1
_HIDDEN_SHARE_OF_PICTURE = 0.06
_TAGS_THAT_ALWAYS_FIT = 6  # However small the picture is.
_MOST_SEARCHES = 1000  # Each looks at every object.
_LUMA = (0.299, 0.587, 0.114)

Colour = tuple[int, int, int]


def tag_size(text: str, size: int) -> tuple[float, int]:
    """The width and height that ``draw_tag`` fills."""
    return sum(sized(font, size).getlength(piece) for piece, font in runs(text)) + size // 2, size + 2


def draw_tag(pen: ImageDraw.ImageDraw, corner: tuple[float, float], text: str, colour: Colour, size: int) -> None:
    """Text on ``colour``, in black or white as reads better."""
    ink = "black" if np.dot(colour, _LUMA) > 110 else "white"
    (left, top), (width, height) = corner, tag_size(text, size)
    pen.rectangle((left, top, left + width - 1, top + height - 1), fill=colour)
    left += size // 4
    for piece, font in runs(text):
        pen.text((left, top + 0.9 * size), piece, fill=ink, font=sized(font, size), anchor="ls")
        left += sized(font, size).getlength(piece)


def _overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The (M, N) areas that M boxes share with N others."""
    sides = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    return sides.clip(0).prod(2)


class FreeSpace:
    """Hands out places for tags, none on another tag, until they would hide too much of an object or the picture."""

    def __init__(self, boxes: np.ndarray, picture_size: tuple[int, int]) -> None:
        self._boxes, self._picture_size = boxes, np.array(picture_size)
        self._may_hide = _HIDDEN_SHARE_OF_OBJECT * (boxes[:, 2:] - boxes[:, :2]).clip(1).prod(1)
        self._area_left = _HIDDEN_SHARE_OF_PICTURE * self._picture_size.prod()
        self._tags = np.zeros((0, 4))
        self._searches = 0

    @property
    def is_full(self) -> bool:
        is_covered = self._area_left <= 0 and len(self._tags) >= _TAGS_THAT_ALWAYS_FIT
        return is_covered or self._searches >= _MOST_SEARCHES

    def _rectangles(self, corners: list[tuple[float, float]], size: tuple[float, float]) -> np.ndarray:
        inside = np.array(corners).clip(0, (self._picture_size - size).clip(0)).round()
        return np.hstack([inside, inside + size])

    def beside(self, box: np.ndarray, size: tuple[float, float]) -> tuple[float, float] | None:
        """Take a place at a corner of ``box``, outside it if that hides no more, or return ``None``."""
        self._searches += 1
        (left, top, right, bottom), (width, height) = box, size
        corners = [(x, y) for y in (top - height, bottom, top, bottom - height) for x in (left, right - width)]
        places = self._rectangles(corners, size)
        hidden = _overlaps(places, self._boxes)
        is_free = (hidden <= self._may_hide).all(1) & ~_overlaps(places, self._tags).any(1)
        if not is_free.any():
            return None
        best = np.where(is_free, hidden.sum(1), np.inf).argmin()
        self._may_hide -= hidden[best]
        self._area_left -= width * height
        self._tags = np.vstack([self._tags, places[best]])
        return places[best, 0], places[best, 1]

    def emptiest_corner(self, size: tuple[float, float]) -> tuple[float, float]:
        """Take the corner of the picture where a legend hides least."""
        places = self._rectangles([(x, y) for y in (0, np.inf) for x in (0, np.inf)], size)
        best = _overlaps(places, np.vstack([self._boxes, self._tags])).sum(1).argmin()
        self._tags = np.vstack([self._tags, places[best]])
        return places[best, 0], places[best, 1]
