"""List folders and parse label files, within limits, so that any failure names the file."""

import json
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from xml.etree import ElementTree

import msgspec
import yaml

from ..errors import InputError, first_few

SPLIT_NAMES = {"train": ("train", "training"), "val": ("val", "valid", "validation"), "test": ("test", "testing")}
MAX_JSON_BYTES, MAX_XML_BYTES, MAX_TEXT_BYTES = 16 << 30, 2 << 30, 256 << 20


def is_hidden(name: str) -> bool:
    """Whether a file or folder is the system's litter rather than the user's data."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini")


def list_files(folder: str | Path) -> list[str]:
    """The visible files in and below ``folder``, sorted. Links are followed, unless they lead in a circle."""
    found = []
    ancestors = {os.fspath(folder): [Path(folder).resolve()]}
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not is_hidden(name)]
        above = ancestors.pop(parent)
        for path in (os.path.join(parent, name) for name in folders):
            target = Path(path).resolve()
            if any(ancestor.is_relative_to(target) for ancestor in above):
                raise InputError(f"{path}: this link leads back to {target}, a folder that holds it. Remove the link.")
            ancestors[path] = [*above, target]
        prefix = os.path.join(parent, "")
        found += [prefix + name for name in names if not is_hidden(name)]
    return sorted(found)


def subfolders(folder: Path) -> dict[str, Path]:
    """The visible folders in ``folder``, by name."""
    names = sorted(entry.name for entry in os.scandir(folder) if entry.is_dir() and not is_hidden(entry.name))
    return {name: folder / name for name in names}


def child(folder: Path | None, names: Iterable[str]) -> Path | None:
    """The first of ``names`` that is a folder in ``folder``, in any case."""
    present = {} if folder is None else {name.lower(): path for name, path in subfolders(folder).items()}
    return next((present[name.lower()] for name in names if name.lower() in present), None)


def split_of(path: str) -> str | None:
    """The split that a path speaks of. The innermost name decides: ``training_data/val2017`` is for validation."""
    for part in reversed(Path(path).parts):
        words = re.findall("[a-z]+", part.lower())
        for split, names in SPLIT_NAMES.items():
            if any(word in names for word in words):
                return split
    return None


def contents(folder: Path) -> str:
    """What is in a folder, for a message."""
    names = sorted(entry.name + "/" * entry.is_dir() for entry in os.scandir(folder) if not is_hidden(entry.name))
    return first_few(names, 12) or "nothing"


def stem_of(path: str) -> str:
    """A path without its suffix, spelled as on any system."""
    return unicodedata.normalize("NFC", os.path.splitext(path)[0])


def spellings(name: str) -> Iterator[str]:
    """What a recorded path may be under a folder here: exports keep the folders of the machine that made them."""
    parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]
    for start in range(len(parts)):
        if parts[start] != "..":
            tail = "/".join(parts[start:])
            yield from (tail, unicodedata.normalize("NFC", tail), unicodedata.normalize("NFD", tail), unquote(tail))


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Turn a parser's or a schema's complaint into a message about ``source``."""
    try:
        yield
    except InputError:
        raise
    except RecursionError:
        raise InputError(f"{source}: it is nested more deeply than any label file") from None
    except UnicodeDecodeError as error:
        raise InputError(f"{source}: not UTF-8 text; save it as UTF-8") from error
    except OSError as error:
        raise InputError(f"{source}: cannot read it ({error.strerror})") from error
    except (LookupError, ValueError, msgspec.MsgspecError, ElementTree.ParseError, yaml.YAMLError) as error:
        raise InputError(f"{source}: {' '.join(str(error).split())}") from error


def _read_bytes(path: str | Path, limit: int) -> bytes:
    if os.path.getsize(path) > limit:
        raise InputError(f"{path}: larger than the limit of {limit >> 20:,} MB for this kind of file")
    return Path(path).read_bytes()


def read_json(path: str | Path, schema: Any) -> Any:
    """A JSON file as a ``schema``. Numbers written as text count as numbers, and other fields are skipped."""
    with naming(path):
        content = _read_bytes(path, MAX_JSON_BYTES)
        try:
            return msgspec.json.decode(content, type=schema, strict=False)
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError:
            pass
        try:  # Python's own parser also takes NaN, a byte order mark and UTF-16.
            content = msgspec.json.encode(json.loads(content))
        except json.JSONDecodeError as error:
            raise InputError(f"{path}: not valid JSON ({error})") from error
        return msgspec.json.decode(content, type=schema, strict=False)


def read_xml(path: str | Path) -> ElementTree.Element:
    with naming(path):
        return ElementTree.fromstring(_read_bytes(path, MAX_XML_BYTES))


def read_text(path: str | Path) -> str:
    with naming(path):
        return _read_bytes(path, MAX_TEXT_BYTES).decode("utf-8-sig")


def read_lines(path: str | Path) -> list[str]:
    """The lines of a text file that are neither blank nor comments."""
    lines = (line.strip() for line in read_text(path).splitlines())
    return [line for line in lines if line and not line.startswith("# ")]
