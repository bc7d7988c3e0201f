"""Run the start-up checks in full, and show what the data holds."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..config.files import ConfigSource
from ..config.overrides import configure
from ..data.images import SUFFIXES, read_image
from ..data.splits import DataOptions, DataSet, Request
from ..errors import InputError
from ..inference.description import set_white_level
from ..results.drawing import contact_sheet, draw
from .datasets import attach_data

_SAMPLES_PER_SPLIT = 8


def check_data(
    config: ConfigSource,
    data: DataOptions,
    sheet: str | Path,
    cfg_options: Mapping[str, Any] | None = None,
    white_level: int | None = None,
) -> DataSet | None:
    """Decode every file, and save a contact sheet of labelled samples. ``None``: a fixed layout, only located."""
    if Path(sheet).suffix.lower() not in SUFFIXES:
        raise InputError(f"{sheet}: the contact sheet is a picture, so give it a name such as sheet.png")
    cfg = configure(config, cfg_options)
    set_white_level(cfg, white_level)
    with tempfile.TemporaryDirectory() as folder:
        found = attach_data(cfg, Request(data, training=True, out_dir=Path(folder), decode=True))
        if found is not None:
            _save_sheet(found, Path(sheet), cfg.get("image_white_level"))
    return found


def _save_sheet(found: DataSet, sheet: Path, white_level: int | None) -> None:
    pictures = []
    for split in found.splits.values():
        for index in range(0, split.size, -(-split.size // _SAMPLES_PER_SPLIT)):
            path, labels = split.sample(index)
            image = read_image(path, upright=split.images.upright, white_level=white_level)
            pictures.append(draw(image, labels, long_side=400))
    sheet.parent.mkdir(parents=True, exist_ok=True)
    contact_sheet(pictures, cell=400).save(sheet)
