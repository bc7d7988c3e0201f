"""What the readers of all three tasks share: options, results, split names and holding out."""

import hashlib
import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import InputError, some
from ..system import replacing
from .images import ImageFacts, is_hidden
from .labels import Labels

SPLIT_NAMES = {"train": ("train", "training"), "val": ("val", "valid", "validation"), "test": ("test", "testing")}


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

    def absolute_places(self) -> dict[str, str]:
        """The flags that name a place, in a form that holds in any current folder."""
        flags = [(split, kind) for split in ("train", "val") for kind in ("ann", "dir")]
        places = {"data_root": self.root} | {f"{split}_{kind}": self.path(split, kind) for split, kind in flags}
        return {name: str(path) for name, path in places.items() if path}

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

    ``known`` is what a checkpoint that is tested or resumed knows of its data. ``subset`` lets the classes be only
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
        names, known = self.options.class_lines(), None if self.training else self.known.get("classes")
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
    paths: Sequence[str]
    notes: list[str] = field(default_factory=list)
    most_objects: int = 0


@dataclass
class DataSet:
    """The checked splits, and the ``metainfo`` (classes and more) that checkpoints will carry."""

    metainfo: dict[str, Any]
    splits: dict[str, Split]
    held_out: list[str] | None = None
    options: DataOptions = DataOptions()
    is_subset: bool = False

    @property
    def trained_on(self) -> str:
        """A digest of the training images' names. It survives moving the folder, or saving them in another format."""
        paths = self.splits["train"].paths
        start = len(os.path.commonpath([min(paths), max(paths)]))
        names = sorted(os.path.splitext(path[start:])[0] for path in paths)
        return hashlib.sha256(ascii(names).encode()).hexdigest()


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


def require_known(found: Iterable[str], classes: Sequence[str], source: object, request: Request) -> None:
    """Refuse labels whose class the model will not have."""
    known = set(classes)
    if unknown := [name for name in found if name not in known]:
        remedy = "Mend the name, or list every class with --classes." if request.training else ""
        raise InputError(
            f"{source}: unknown class {some(map(repr, unknown))}. The classes are {some(classes, 20)}. {remedy}"
        )
