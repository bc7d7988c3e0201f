"""Fonts for class names in any script."""

import functools
import importlib.util
from pathlib import Path
from typing import Any

from PIL import ImageFont

_MATPLOTLIB: Any = importlib.util.find_spec("matplotlib")  # Importing it would take a fifth of a second.
DEFAULT_FONT = str(Path(_MATPLOTLIB.origin).with_name("mpl-data") / "fonts" / "ttf" / "DejaVuSans.ttf")


@functools.cache
def sized(file: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(file, size)


@functools.cache
def _installed() -> list[str]:
    from matplotlib.font_manager import findSystemFonts

    # A "last resort" font claims every letter, and draws a box for it.
    return sorted(file for file in findSystemFonts() if "lastresort" not in file.lower())


def _can_draw(file: str, text: str) -> bool:
    from matplotlib.ft2font import FT2Font

    try:
        font = FT2Font(file)
    except (OSError, RuntimeError):
        return False
    return font.scalable and all(font.get_char_index(ord(letter)) for letter in text)


@functools.cache
def font_for(text: str) -> str | None:
    """A font file that has every letter of ``text``."""
    if text.isascii() or _can_draw(DEFAULT_FONT, text):
        return DEFAULT_FONT
    return next((file for file in _installed() if _can_draw(file, text)), None)
