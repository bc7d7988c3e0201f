"""Find the (image, mask) pairs of a segmentation data set."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ...errors import InputError, first_few
from ..files import SPLIT_NAMES, child, read_lines, stem_of, subfolders
from ..holding_out import hold_out
from ..images import is_image, list_images
from ..splits import Request

READABLE = "images with masks as in ADE20K, VOC, Cityscapes or CamVid, and masks named after their images"
_IMAGES = ("images", "image", "imgs", "img", "img_dir", "JPEGImages")
_MASKS = ("SegmentationClass", "annotations", "masks", "mask", "labels", "ann_dir")
_USUAL_ENDINGS = ("", "_L", "_mask", "_label", "_gt")
_CITYSCAPES_ENDINGS = {"_gtFine_labelIds": "Cityscapes", "_gtFine_labelTrainIds": "Cityscapes trainIds"}
Pair = tuple[str, str]


@dataclass
class Pairs:
    """The pairs of a split, and the layout that they were found in, if that says what mask values mean."""

    items: list[Pair]
    layout: str | None = None


def _by_stem(paths: list[str], folder: Path) -> dict[str, str]:
    files: dict[str, str] = {}
    for path in paths:
        stem = stem_of(path[len(str(folder)) + 1 :])
        if files.setdefault(stem, path) != path:
            raise InputError(f"{path} and {files[stem]} have the same name, so images and masks cannot be paired")
    return files


def _commonest_ending(stems: list[str], images: set[str]) -> str | None:
    """What most of ``stems`` add to the name of an image, such as ``_mask``."""
    endings = Counter(
        stem[cut.start() :] for stem in stems for cut in re.finditer(r"[-_. ]", stem) if stem[: cut.start()] in images
    )
    return max(endings, key=lambda ending: (endings[ending], ending in _USUAL_ENDINGS), default=None)


def _told_apart(folder: Path) -> tuple[list[str], list[str]]:
    """The images and the masks of one folder: by an ending in the name or, failing that, as PNGs beside JPEGs."""
    paths = list_images(folder)
    stems = list(map(stem_of, paths))
    ending = _commonest_ending(stems, set(stems))
    if ending and not any(map(str.isalpha, ending)):  # "photo_2" is another photo.
        ending = None
    if ending is None and len(set(stems)) == len(stems):
        return paths, []
    is_mask = [
        stem.endswith(ending) if ending else path.lower().endswith(".png")
        for path, stem in zip(paths, stems, strict=True)
    ]
    return [p for p, mask in zip(paths, is_mask, strict=True) if not mask], [
        p for p, mask in zip(paths, is_mask, strict=True) if mask
    ]


def _pair(image_dir: Path, mask_dir: Path, stems: list[str] | None = None) -> Pairs:
    files = _told_apart(image_dir) if image_dir == mask_dir else (list_images(image_dir), list_images(mask_dir))
    images, masks = _by_stem(files[0], image_dir), _by_stem(files[1], mask_dir)
    if not images:
        raise InputError(f"{image_dir}: it holds no images")
    endings, layout = [*_USUAL_ENDINGS, _commonest_ending(list(masks), set(images)) or ""], None
    if all(stem.endswith("_leftImg8bit") for stem in images):
        images = {stem.removesuffix("_leftImg8bit"): path for stem, path in images.items()}
        stems = list(images)  # Each image has masks of several kinds.
        for ending, name in reversed(_CITYSCAPES_ENDINGS.items()):
            if stems[0] + ending in masks:
                endings, layout = [ending], name
    if absent := [stem for stem in stems or [] if stem not in images]:
        raise InputError(f"{image_dir}: the listed images {first_few(absent)} are missing")
    found = {stem: next((masks[stem + e] for e in endings if stem + e in masks), "") for stem in stems or images}
    if bare := [images[stem] for stem, mask in found.items() if not mask]:
        raise InputError(f"{mask_dir}: it has no mask for {len(bare)} images: {first_few(bare)}")
    if stems is None and (spare := sorted(set(masks.values()) - set(found.values()))):
        raise InputError(f"{image_dir}: it has no image for {len(spare)} masks: {first_few(spare)}")
    is_camvid = mask_dir.name.lower().endswith("annot")
    return Pairs([(images[stem], mask) for stem, mask in found.items()], "CamVid" if is_camvid else layout)


def _mask_folder(parent: Path | None) -> Path | None:
    """``annotations`` and ``labels`` may hold XML, JSON or text instead."""
    folders = filter(None, (child(parent, [name]) for name in _MASKS))
    return next((f for f in folders if any(is_image(name) for _, _, names in os.walk(f) for name in names)), None)


def _folder_pairs(root: Path, split: str) -> Iterator[tuple[Path | None, Path | None]]:
    names = SPLIT_NAMES[split]
    own = child(root, names)
    yield child(child(root, _IMAGES), names), child(_mask_folder(root), names)  # ADE20K
    yield child(child(root, ["leftImg8bit"]), names), child(child(root, ["gtFine"]), names)  # Cityscapes
    yield child(own, _IMAGES), _mask_folder(own)
    yield own, child(root, [name + ending for name in names for ending in ("annot", "_labels", "_masks")])  # CamVid
    yield child(root, [f"{name}_images" for name in names]), child(root, [f"{name}_masks" for name in names])
    if own and not subfolders(own) and _told_apart(own)[1]:  # Roboflow
        yield own, own


def _find_split(root: Path, split: str, request: Request) -> Pairs | None:
    image_dir, mask_dir = request.options.path(split, "dir"), request.options.path(split, "ann")
    if mask_dir and not image_dir:
        raise InputError(f"Give --{split}-dir (the images) and --{split}-ann (the masks) together")
    if image_dir:
        return _pair(image_dir, mask_dir or _masks_for(image_dir))
    for image_dir, mask_dir in _folder_pairs(root, split):
        if image_dir and mask_dir:
            return _pair(image_dir, mask_dir)
    image_dir, mask_dir = child(root, _IMAGES), _mask_folder(root)
    lists = [root / "ImageSets" / "Segmentation" / f"{name}.txt" for name in SPLIT_NAMES[split]]  # VOC
    if image_dir and mask_dir and (listing := next(filter(Path.is_file, lists), None)):
        return _pair(image_dir, mask_dir, read_lines(listing))
    return None


def _masks_for(image_dir: Path) -> Path:
    """The masks of a folder of images that was named alone: in a folder next to it, or among the images."""
    return (_mask_folder(image_dir.parent) if image_dir.name in _IMAGES else None) or image_dir


def _unsplit(root: Path) -> Pairs | None:
    image_dir, mask_dir = child(root, _IMAGES), _mask_folder(root)
    if image_dir and mask_dir:
        return _pair(image_dir, mask_dir)
    folder = image_dir or root
    return _pair(folder, folder) if not subfolders(folder) and _told_apart(folder)[1] else None


def unwrapped(root: Path) -> Path:
    """``root``, or the one folder that an archive put its contents in, such as ``VOCdevkit/VOC2012``."""
    folders = subfolders(root)
    if len(folders) != 1 or child(root, [*_IMAGES, *SPLIT_NAMES["train"], *SPLIT_NAMES["val"]]):
        return root
    return unwrapped(next(iter(folders.values())))


def find_pairs(root: Path, request: Request) -> tuple[dict[str, list[Pair]], list[str] | None, str | None] | None:
    """The pairs of each split that the request needs, the record of those held out, and the layout's name."""
    val = _find_split(root, "val", request)
    train = _find_split(root, "train", request) if request.training or val is None else None
    if val is not None:
        if train is None and request.training:
            raise InputError(f"{root}: it has no training split. Name one with --train-dir and --train-ann.")
        return ({"train": train.items} if train else {}) | {"val": val.items}, None, val.layout
    if (pool := train or _unsplit(root)) is None:
        return None
    return *hold_out(pool.items, [os.path.relpath(image, root) for image, _ in pool.items], request), pool.layout
