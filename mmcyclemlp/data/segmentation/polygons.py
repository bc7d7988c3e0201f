"""Paint label maps from the polygons and masks of any detection format."""

import functools
import hashlib
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from pycocotools.mask import decode

from ...system import replacing
from ..class_tables import means_no_class
from ..detection import shapes
from ..detection.checks import Checked
from ..detection.reader import path_of
from ..images import read_all
from ..labels import IGNORED
from ..splits import Request, require_known
from .layouts import Pair
from .mask_files import save_labels

_BACKGROUND = "background"


def classes_of(checked: Checked, request: Request) -> list[str]:
    """The first class is what no polygon covers."""
    declared = request.given_classes() or list(dict.fromkeys(checked.labels.names.values()))
    own = [name for name in declared if name.strip("_").lower() == _BACKGROUND][:1]
    return (own or [_BACKGROUND]) + [name for name in declared if name not in own and not means_no_class(name)]


def _paint(job: tuple[int, int, list[tuple[int, bytes]]], out_dir: Path) -> str:
    width, height, regions = job
    path = out_dir / "masks" / f"{hashlib.sha256(repr(job).encode()).hexdigest()[:20]}.png"
    if not path.exists():
        labels = np.zeros((height, width), np.uint8, order="F")
        for label, mask in regions:
            labels[decode(shapes.as_run_lengths(msgspec.json.decode(mask), width, height)).view(bool)] = label
        with replacing(path) as partial:
            save_labels(np.ascontiguousarray(labels), partial)
    return str(path)


def painted_pairs(checked: Checked, classes: list[str], request: Request) -> list[Pair]:
    """Where a format has no order of layers, smaller objects lie on top."""
    labels = checked.labels
    objects = [found for found in labels.objects if found.id not in checked.dropped]
    present = {labels.names[found.category_id] for found in objects}
    require_known(sorted(name for name in present if not means_no_class(name)), classes, labels.source, request)
    label_of = {key: classes.index(name) if name in classes else IGNORED for key, name in labels.names.items()}
    regions: dict[Any, list[tuple[int, bytes]]] = {picture.id: [] for picture in labels.pictures}
    for found in objects if labels.is_layered else sorted(objects, key=lambda found: -found.area):
        regions[found.image_id].append((label_of[found.category_id], bytes(found.segmentation)))
    jobs = [(picture.width, picture.height, regions[picture.id]) for picture in labels.pictures]
    masks = read_all(functools.partial(_paint, out_dir=request.out_dir), jobs)
    return [(path_of(picture, labels), mask) for picture, mask in zip(labels.pictures, masks, strict=True)]
