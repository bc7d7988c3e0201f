"""What the readers of all three tasks share: the user's options, a command's request, and the checked result."""

import hashlib
import itertools
import json
import os
import re
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError, first_few
from ..system import replacing
from .class_tables import ClassTable, parse_classes, read_classes
from .files import stem_of
from .images import ImageFacts
from .labels import Labels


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
    data_format: str | None = None
    crowd_as_objects: bool = False

    @property
    def names_a_place(self) -> bool:
        return any((self.data_root, self.train_ann, self.val_ann, self.train_dir, self.val_dir))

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

    def as_record(self) -> dict[str, Any]:
        """The flags that a test needs to find the same data again, from any current folder."""
        flags = [(split, kind) for split in ("train", "val") for kind in ("ann", "dir")]
        places = {"data_root": self.root} | {f"{split}_{kind}": self.path(split, kind) for split, kind in flags}
        others = {"data_format": self.data_format, "crowd_as_objects": self.crowd_as_objects}
        return {name: str(path) for name, path in places.items() if path} | others

    def class_table(self) -> ClassTable | None:
        """``--classes``: the names themselves, or the file that it names."""
        if self.classes is not None and len(self.classes) == 1:
            for path in (self.root / self.classes[0], Path(self.classes[0])):
                if os.path.isfile(path):
                    return read_classes(path)
        return None if self.classes is None else parse_classes(self.classes, "--classes", is_file=False)


@dataclass(frozen=True)
class Request:
    """What a command needs from a reader.

    ``known`` is what a checkpoint that is tested or resumed knows of its data. ``subset`` lets the classes be only
    some of those in the files, as a config's own ``metainfo`` may in mmdet. ``is_ade20k`` says
    that the folder is that of a config's own ADE20K data set.
    """

    options: DataOptions
    training: bool
    out_dir: Path
    decode: bool = False
    known: Mapping[str, Any] = field(default_factory=dict)
    subset: bool = False
    is_ade20k: bool = False

    @property
    def splits(self) -> tuple[str, ...]:
        return ("train", "val") if self.training else ("val",)

    def given_classes(self) -> list[str] | None:
        """The classes that the checkpoint or the user has fixed, if any."""
        table = self.options.class_table()
        names = table and [
            name for _, name in sorted(zip(table.values or itertools.count(), table.names, strict=False))
        ]
        known = None if self.training else self.known.get("classes")
        added = ["background"] * ("mask_values" in self.known)  # A segmenter that is trained on polygons adds it.
        if names and known and list(known) not in (names, added + names):
            raise InputError(
                f"--classes gives {first_few(names)}, but the checkpoint was trained on {first_few(known)}"
            )
        return names or (list(known) if known else None)

    def write(self, split: str, pieces: Iterable[bytes]) -> str:
        """Save a JSON file that the config will name. Its name follows its content, so runs never clash."""
        digest, unnamed = hashlib.sha256(), self.out_dir / f".{split}-{uuid.uuid4().hex}.json"
        with replacing(unnamed) as partial, partial.open("wb") as file:
            for piece in pieces:
                digest.update(piece)
                file.write(piece if piece.isascii() else _escaped(piece))
        return str(unnamed.replace(self.out_dir / f"{split}-{digest.hexdigest()[:12]}.json"))

    def write_json(self, split: str, content: object) -> str:
        return self.write(split, [json.dumps(content).encode()])


def _escaped(text: bytes) -> bytes:
    """JSON in ASCII, which OpenMMLab reads alike under any locale."""
    return re.sub(r"[^\0-\x7f]+", lambda found: json.dumps(found[0])[1:-1], text.decode()).encode()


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
    apart: dict[str, Counter[str]] = field(default_factory=dict)  # Crowd, dropped and mended objects of each class.
    # Each object's (width, height) as shares of its image's long side, and its class.
    object_sizes: Callable[[], tuple[np.ndarray, np.ndarray]] | None = None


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
        names = sorted(stem_of(path[start:].lstrip(os.sep)) for path in paths)
        return hashlib.sha256(ascii(names).encode()).hexdigest()


def unused_classes(classes: Sequence[str], counts: Counter[str]) -> list[str]:
    """A note on the classes that a model will never predict, if there are any."""
    unused = [name for name in classes if not counts[name]]
    return [f"{len(unused)} classes have no training example: {first_few(unused)}"] if unused else []


def require_known(found: Iterable[str], classes: Sequence[str], source: object, request: Request) -> None:
    """Refuse labels whose class the model will not have."""
    known = set(classes)
    if unknown := [name for name in found if name not in known]:
        remedy = "Mend the name, or list every class with --classes." if request.training else ""
        names = first_few(map(repr, unknown))
        raise InputError(f"{source}: unknown class {names}. The classes are {first_few(classes, 20)}. {remedy}")
