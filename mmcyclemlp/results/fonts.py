"""Fonts for class names in any script."""

import functools
import importlib.util
import itertools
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
def font_for(letter: str) -> str | None:
    """A font file that has ``letter``."""
    if letter.isascii() or _can_draw(DEFAULT_FONT, letter):
        return DEFAULT_FONT
    return next((file for file in _installed() if _can_draw(file, letter)), None)


def runs(text: str) -> list[tuple[str, str]]:
    """``text`` in pieces, each with a font file that has its letters. A font for Chinese may have no digits."""
    pieces = itertools.groupby(text, lambda letter: font_for(letter) or DEFAULT_FONT)
    return [("".join(letters), file) for file, letters in pieces]


def drawable(name: str, label: int, longest: int = 32) -> str:
    """A class's name on one short line or, if no installed font has its letters, the class's number."""
    name = " ".join(name.split())
    if len(name) > longest:  # Long names often differ only at their ends.
        name = f"{name[: longest // 2]}\u2026{name[1 - longest // 2 :]}"
    return name if all(map(font_for, name)) else f"#{label}"
