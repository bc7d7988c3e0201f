"""Find the (image, mask) pairs of a segmentation data set."""

import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from ..errors import InputError, some
from .holding_out import hold_out
from .images import list_images
from .splits import SPLIT_NAMES, Request, child, contents, read_lines, subfolders

Pairs = list[tuple[str, str]]
_IMAGES = ("images", "image", "imgs", "img", "img_dir", "JPEGImages")
_MASKS = ("annotations", "masks", "mask", "labels", "ann_dir", "SegmentationClass")
_MASK_ENDINGS = ("", "_L", "_mask", "_label", "_gt")


def _folder_pairs(root: Path, split: str) -> Iterator[tuple[Path | None, Path | None]]:
    names = SPLIT_NAMES[split]
    own = child(root, names)
    yield child(child(root, _IMAGES), names), child(child(root, _MASKS), names)  # ADE20K
    yield child(own, _IMAGES), child(own, _MASKS)
    yield own, child(root, [name + ending for name in names for ending in ("annot", "_labels", "_masks")])  # CamVid


def _by_stem(folder: Path) -> dict[str, str]:
    files: dict[str, str] = {}
    for path in list_images(folder):
        stem = unicodedata.normalize("NFC", os.path.splitext(path[len(str(folder)) + 1 :])[0])
        if files.setdefault(stem, path) != path:
            raise InputError(f"{path} and {files[stem]} have the same name, so images and masks cannot be paired")
    return files


def _pair(image_dir: Path, mask_dir: Path, stems: list[str] | None = None) -> Pairs:
    images, masks = _by_stem(image_dir), _by_stem(mask_dir)
    if not images:
        raise InputError(f"{image_dir}: it holds no images")
    if absent := [stem for stem in stems or [] if stem not in images]:
        raise InputError(f"{image_dir}: the listed images {some(absent)} are missing")
    found = {stem: next((masks[stem + e] for e in _MASK_ENDINGS if stem + e in masks), "") for stem in stems or images}
    if bare := [images[stem] for stem, mask in found.items() if not mask]:
        raise InputError(f"{mask_dir}: it has no mask for {len(bare)} images: {some(bare)}")
    if stems is None and (spare := sorted(set(masks.values()) - set(found.values()))):
        raise InputError(f"{image_dir}: it has no image for {len(spare)} masks: {some(spare)}")
    return [(images[stem], mask) for stem, mask in found.items()]


def _find_split(root: Path, split: str, request: Request) -> Pairs | None:
    image_dir, mask_dir = request.options.path(split, "dir"), request.options.path(split, "ann")
    if image_dir or mask_dir:
        if not (image_dir and mask_dir):
            raise InputError(f"Give --{split}-dir (the images) and --{split}-ann (the masks) together")
        return _pair(image_dir, mask_dir)
    for image_dir, mask_dir in _folder_pairs(root, split):
        if image_dir and mask_dir:
            return _pair(image_dir, mask_dir)
    image_dir, mask_dir = child(root, _IMAGES), child(root, _MASKS)
    lists = [root / "ImageSets" / "Segmentation" / f"{name}.txt" for name in SPLIT_NAMES[split]]  # VOC
    if image_dir and mask_dir and (listing := next(filter(Path.is_file, lists), None)):
        return _pair(image_dir, mask_dir, read_lines(listing))
    return None


def unwrapped(root: Path) -> Path:
    """``root``, or the one folder that an archive put its contents in, such as ``VOCdevkit/VOC2012``."""
    folders = subfolders(root)
    only = next(iter(folders.values())) if len(folders) == 1 else None
    return (
        root if only is None or child(root, [*_IMAGES, *SPLIT_NAMES["train"], *SPLIT_NAMES["val"]]) else unwrapped(only)
    )


def find_pairs(root: Path, request: Request) -> tuple[dict[str, Pairs], list[str] | None]:
    """The pairs of each split that the request needs."""
    val = _find_split(root, "val", request)
    train = _find_split(root, "train", request) if request.training or val is None else None
    if val is not None and (train is not None or not request.training):
        return ({"val": val} if train is None else {"train": train, "val": val}), None
    image_dir, mask_dir = child(root, _IMAGES), child(root, _MASKS)
    if val is None and train is None and image_dir and mask_dir:
        train = _pair(image_dir, mask_dir)
    if train is None:
        split = request.splits[0]
        raise InputError(
            f"{root}: found {contents(root)}, but no image and mask folders as in ADE20K, VOC or CamVid. "
            f"Name them with --{split}-dir and --{split}-ann."
        )
    return hold_out(train, [os.path.relpath(image, root) for image, _ in train], request)
