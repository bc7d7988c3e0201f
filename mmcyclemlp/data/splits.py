"""What the readers of all three tasks share: options, results, split names and holding out."""

import hashlib
import json
import logging
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from mmengine.logging import print_log

from ..errors import InputError, some
from ..system import replacing
from .images import ImageFacts, is_hidden
from .labels import Labels

SPLIT_NAMES = {"train": ("train", "training"), "val": ("val", "valid", "validation"), "test": ("test", "testing")}
HELD_OUT_SHARE = 0.1
_REMEMBERED_NAMES = 16
_TEST_ON_ALL = "To test on all of them, name them with --val-dir or --val-ann."
Item = TypeVar("Item")


@dataclass(frozen=True)
class DataOptions:
    """Where a user's data is. The fields are the command-line flags of the same names."""

    data_root: str | None = None
    train_ann: str | None = None
    val_ann: str | None = None
    train_dir: str | None = None
    val_dir: str | None = None
    classes: Sequence[str] | None = None
    ignore_index: Sequence[str] | None = None

    @property
    def root(self) -> Path:
        return Path(self.data_root or ".").expanduser().absolute()

    def path(self, split: str, kind: str) -> Path | None:
        """The ``ann`` or ``dir`` flag of a split, looked for under the data root first."""
        given = getattr(self, f"{split}_{kind}")
        if given is None:
            return None
        for path in (self.root / given, Path(given).expanduser().absolute()):
            if path.exists():
                return path
        raise InputError(f"--{split}-{kind} {given}: not found, here or under {self.root}")

    def class_lines(self) -> list[str] | None:
        """``--classes``: the names themselves, or the lines of the file that it names."""
        if self.classes is not None and len(self.classes) == 1:
            for path in (self.root / self.classes[0], Path(self.classes[0])):
                if path.is_file():
                    if not (lines := read_lines(path)):
                        raise InputError(f"--classes {path}: the file names no class")
                    return lines
        return None if self.classes is None else list(self.classes)


@dataclass(frozen=True)
class Request:
    """What a command needs from a reader.

    ``known`` is the ``dataset_meta`` of a checkpoint under test. ``subset`` lets the classes be only
    some of those in the files, as a config's own ``metainfo`` may in mmdet.
    """

    options: DataOptions
    training: bool
    out_dir: Path
    decode: bool = False
    known: Mapping[str, Any] = field(default_factory=dict)
    subset: bool = False

    @property
    def splits(self) -> tuple[str, ...]:
        return ("train", "val") if self.training else ("val",)

    def given_classes(self) -> list[str] | None:
        """The classes that the checkpoint or the user has fixed, if any."""
        names, known = self.options.class_lines(), self.known.get("classes")
        if names and known and list(known) != names:
            raise InputError(f"--classes gives {some(names)}, but the checkpoint was trained on {some(known)}")
        if names and (twice := [name for name, count in Counter(names).items() if count > 1]):
            raise InputError(f"--classes names {some(twice)} twice")
        return names or (list(known) if known else None)

    def write_json(self, split: str, content: object) -> str:
        """Save a file that the config will name. Its name follows its content, so runs never clash."""
        text = json.dumps(content, default=list).encode()
        path = self.out_dir / f"{split}-{hashlib.sha256(text).hexdigest()[:12]}.json"
        if not path.exists():
            with replacing(path) as partial:
                partial.write_bytes(text)
        return str(path)


@dataclass
class Split:
    """One checked split: the config fields of its data set, and what it holds."""

    dataset: dict[str, Any]
    size: int
    counts: Counter[str]
    images: ImageFacts
    sample: Callable[[int], tuple[str, Labels]]
    notes: list[str] = field(default_factory=list)


@dataclass
class DataSet:
    """The checked splits, and the ``metainfo`` (classes and more) that checkpoints will carry."""

    metainfo: dict[str, Any]
    splits: dict[str, Split]


def read_lines(path: Path) -> list[str]:
    """The lines of a text file that are neither blank nor comments."""
    try:
        lines = [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines()]
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from error
    return [line for line in lines if line and not line.startswith("# ")]


def subfolders(folder: Path) -> dict[str, Path]:
    """The visible folders in ``folder``, by name."""
    return {path.name: path for path in sorted(folder.iterdir()) if path.is_dir() and not is_hidden(path.name)}


def child(folder: Path | None, names: Iterable[str]) -> Path | None:
    """The first of ``names`` that is a folder in ``folder``, in any case."""
    present = {} if folder is None else {name.lower(): path for name, path in subfolders(folder).items()}
    return next((present[name.lower()] for name in names if name.lower() in present), None)


def split_of(name: str) -> str | None:
    """The split that a name such as ``instances_val2017.json`` speaks of."""
    words = re.findall("[a-z]+", name.lower())
    return next((split for split, names in SPLIT_NAMES.items() if any(word in names for word in words)), None)


def contents(folder: Path) -> str:
    """What is in a folder, for a message."""
    names = sorted(p.name + "/" * p.is_dir() for p in folder.iterdir() if not is_hidden(p.name))
    return some(names, 12) or "nothing"


def hold_out(
    items: Sequence[Item], names: Sequence[str], request: Request, metainfo: dict[str, Any]
) -> dict[str, list[Item]]:
    """Divide data that came without a validation split: the tenth whose names hash lowest is held out.

    A checkpoint remembers the pool. Testing it on that pool, while half of its files remain,
    leaves out what it was trained on. Testing it on another uses everything.
    """
    fingerprint = zlib.crc32("\n".join(sorted(names)).encode(errors="surrogateescape"))
    hashes = [hashlib.sha256(name.encode(errors="surrogateescape")).hexdigest()[:16] for name in names]
    if request.training or request.known.get("held_out_from") == fingerprint:
        if len(items) < 2:
            raise InputError(f"{request.options.root}: one image is too few to train and validate on")
        trained_on = sorted(hashes)[max(1, round(HELD_OUT_SHARE * len(names))) :][:_REMEMBERED_NAMES]
    else:
        trained_on = list(request.known.get("first_trained_on", []))
        if 2 * len(set(trained_on).intersection(hashes)) < max(1, len(trained_on)):
            if "held_out_from" in request.known:
                print_log(
                    "This is not the data that the checkpoint held images out of, so all of it is tested, "
                    "even images that it was trained on",
                    "current",
                    logging.WARNING,
                )
            return {"val": list(items)}
        if min(hashes) >= trained_on[0]:
            raise InputError(f"{request.options.root}: the checkpoint was trained on these images. {_TEST_ON_ALL}")
        print_log(
            f"These are mostly the checkpoint's training images, so those are left out. {_TEST_ON_ALL}", "current"
        )
    metainfo |= {"held_out_from": fingerprint, "first_trained_on": trained_on}
    parts = {
        "train": [item for item, key in zip(items, hashes, strict=True) if key >= trained_on[0]],
        "val": [item for item, key in zip(items, hashes, strict=True) if key < trained_on[0]],
    }
    return {split: parts[split] for split in request.splits}


def require_known(found: Iterable[str], classes: Sequence[str], source: object, request: Request) -> None:
    """Refuse labels whose class the model will not have."""
    known = set(classes)
    if unknown := [name for name in found if name not in known]:
        remedy = "Mend the name, or list every class with --classes." if request.training else ""
        raise InputError(
            f"{source}: unknown class {some(map(repr, unknown))}. The classes are {some(classes, 20)}. {remedy}"
        )
