"""Who set each value of a config. Every write is recorded as it happens, so equal values mislead nobody."""

import contextvars
import copy
import enum
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from mmengine import ConfigDict

from ..compat.config import dicts_in, top_level


class Author(enum.Enum):
    YOU = enum.auto()
    RECIPE = enum.auto()
    STOCK = enum.auto()  # A config that comes with mmdet, mmseg or mmpretrain.
    CHECKPOINT = enum.auto()
    FITTED = enum.auto()


_WORDING = {Author.YOU: "you ({})", Author.CHECKPOINT: "the checkpoint", Author.FITTED: "fitted: {}"}


class Length(NamedTuple):
    """A run's length. ``key`` is ``max_epochs`` or ``max_iters``."""

    key: str
    value: int


@dataclass(frozen=True)
class Origin:
    """A value's author, the file, flag or reason, and the run length that it was written for, if known."""

    author: Author
    detail: str = ""
    length: Length | None = None

    def __str__(self) -> str:
        return _WORDING.get(self.author, "the recipe").format(self.detail)


CHECKPOINT = Origin(Author.CHECKPOINT)
CFG_OPTIONS = Origin(Author.YOU, "--cfg-options")
PROGRAM = Origin(Author.YOU, "Python")
_writer: contextvars.ContextVar[Origin] = contextvars.ContextVar("writer", default=PROGRAM)


def you(where: str) -> Origin:
    return Origin(Author.YOU, where)


def fitted(reason: str) -> Origin:
    return Origin(Author.FITTED, reason)


@contextmanager
def written_by(origin: Origin) -> Iterator[None]:
    """Credit the block's writes to ``origin``. All other writes are those of the user's program."""
    token = _writer.set(origin)
    try:
        yield
    finally:
        _writer.reset(token)


class RecordingDict(ConfigDict):
    """A ``ConfigDict`` that notes who last wrote each key."""

    @classmethod
    def _hook(cls, item: Any) -> Any:
        return cls(item) if type(item) is ConfigDict else super()._hook(item)

    def __setitem__(self, key: Any, value: Any) -> None:
        super().__setitem__(key, value)
        origins_of(self)[key] = _writer.get()

    def __copy__(self) -> "RecordingDict":
        return self._with_my_origins(super().__copy__())

    def __deepcopy__(self, memo: dict) -> "RecordingDict":
        return self._with_my_origins(super().__deepcopy__(memo))

    def copy(self) -> "RecordingDict":
        return copy.copy(self)

    def _with_my_origins(self, other: "RecordingDict") -> "RecordingDict":
        origins_of(other).clear()
        origins_of(other).update(origins_of(self))
        return other


def origins_of(part: Any) -> dict[Any, Origin]:
    """The record of one dict. A key is absent if its author cannot be known, as for a file's True or None."""
    return vars(part).setdefault("_origins", {})


def origin_of(config: Any, key: str) -> Origin | None:
    """Who set the value at a dotted ``key``. ``None`` if nobody did."""
    *parents, name = key.split(".")
    part = top_level(config)
    for parent in parents:
        part = part.get(parent) if isinstance(part, dict) else None
    return origins_of(part).get(name) if isinstance(part, RecordingDict) and name in part else None


def is_yours(config: Any, key: str) -> bool:
    """Whether the user set the value at a dotted ``key``."""
    origin = origin_of(config, key)
    return origin is not None and origin.author is Author.YOU


def is_recipes(config: Any, key: str) -> bool:
    """Whether the value at a dotted ``key`` is still a recipe's."""
    origin = origin_of(config, key)
    return origin is not None and origin.author is Author.RECIPE


def origins_in(section: Any) -> list[Origin]:
    """The authors of all the plain values in a section, such as a pipeline, each once."""
    found = (origin_of(part, key) for part in dicts_in(section) for key in part if not any(dicts_in(part[key])))
    return list(dict.fromkeys(filter(None, found)))


def has_yours(section: Any) -> bool:
    """Whether the user set any value in a section."""
    return any(origin.author is Author.YOU for origin in origins_in(section))
