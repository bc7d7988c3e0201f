"""What plots share: one style, in which users' names stay text."""

import functools
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib import font_manager
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from .fonts import DEFAULT_FONT, runs

_STYLE = {"text.parse_math": False, "font.size": 10, "axes.spines.top": False, "axes.spines.right": False}


@functools.cache
def _family(file: str) -> str:
    font_manager.fontManager.addfont(file)
    return font_manager.get_font(file).family_name


def plain_style(names: Iterable[str] = ()) -> AbstractContextManager[Any]:
    """Inside it, ``$`` is a letter, ``names`` have fonts, and a user's matplotlibrc does not apply."""
    files = dict.fromkeys([DEFAULT_FONT, *(file for name in names for _, file in runs(name))])
    return matplotlib.style.context(["default", _STYLE | {"font.family": [_family(file) for file in files]}])


def rendered(figure: Figure) -> Image.Image:
    canvas = figure.canvas if isinstance(figure.canvas, FigureCanvasAgg) else FigureCanvasAgg(figure)
    canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
