"""Divide data that came without a validation split, and find the same images again by their paths' stems."""

import hashlib
import zlib
from collections.abc import Sequence

from ..errors import InputError
from .files import stem_of
from .splits import Request

HELD_OUT_SHARE = 0.1
_TEST_ON_ALL = "To test on all of them, name them with --val-dir."


def _lowest_hashes(names: Sequence[str]) -> list[str]:
    ranked = sorted(names, key=lambda name: hashlib.sha256(name.encode(errors="surrogateescape")).digest())
    return ranked[: max(1, round(HELD_OUT_SHARE * len(names)))]


def _recorded(names: Sequence[str], request: Request) -> set[str] | None:
    """The images that a checkpoint held out. ``None`` if its data was split."""
    if "held_out" in request.known or "held_out_from" not in request.known:
        return set(request.known["held_out"]) if "held_out" in request.known else None
    # Format 1 holds only a fingerprint of all the names, from which it chose as we do.
    if request.known["held_out_from"] != zlib.crc32("\n".join(sorted(names)).encode(errors="surrogateescape")):
        remedy = "It cannot be resumed on them." if request.training else _TEST_ON_ALL
        raise InputError(
            f"{request.options.root}: these are not the files that the checkpoint held images out of, and its format "
            f"does not say which it was trained on. {remedy}"
        )
    chosen = set(_lowest_hashes(names))
    return set(map(stem_of, chosen)) - {stem_of(name) for name in names if name not in chosen}


def hold_out[Item](
    items: Sequence[Item], names: Sequence[str], request: Request
) -> tuple[dict[str, list[Item]], list[str] | None]:
    """The items of each split that the request needs, and the record of those held out.

    A new run holds out the tenth whose ``names`` hash lowest. A checkpoint is tested and resumed by its record.
    """
    if request.options.val_dir or request.options.val_ann:
        if request.training:
            raise InputError(
                f"{request.options.root}: --val-dir names images, but the labels have no validation split. Name their "
                "labels with --val-ann, or drop --val-dir to hold out a tenth of the training images."
            )
        return {"val": list(items)}, None
    held_out = _recorded(names, request)
    if held_out is None and not request.training:
        return {"val": list(items)}, None
    held_out = held_out or set(map(stem_of, _lowest_hashes(names)))
    parts: dict[str, list[Item]] = {"train": [], "val": []}
    for item, name in zip(items, names, strict=True):
        parts["val" if stem_of(name) in held_out else "train"].append(item)
    if not parts["val"]:
        remedy = "It cannot be resumed on these." if request.training else _TEST_ON_ALL
        raise InputError(
            f"{request.options.root}: it has none of the {len(held_out)} images that the checkpoint held out, such as "
            f"{min(held_out)}, and the others may be its training images. {remedy}"
        )
    if request.training and not parts["train"]:
        raise InputError(f"{request.options.root}: one image is too few to train and validate on")
    return {split: parts[split] for split in request.splits}, sorted(held_out)
