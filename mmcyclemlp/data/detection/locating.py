"""Find the images that labels speak of."""

import functools
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from ...errors import InputError, first_few
from ..files import spellings, split_of, stem_of
from ..images import is_image, list_images
from ..splits import Request
from .records import Annotations, Sources

_IMAGE_FOLDERS = ("JPEGImages", "images", "Images", "image", "imgs", "img")
_PROBES = 20


def given_image_folder(split: str | None, request: Request) -> tuple[Path | None, str]:
    """The folder that the user named for a split's images, and its flag."""
    is_val = split == "val" or (not request.training and request.options.val_dir is not None)
    name = "val" if is_val else "train"
    return request.options.path(name, "dir"), f"--{name}-dir"


def locate_listed_images(labels: Annotations, folders: list[Path], split: str | None, request: Request) -> None:
    """Choose, for one file that lists many images, the folder that holds them, and spell their names as it does."""
    given, flag = given_image_folder(split, request)

    def find(folder: Path, name: str) -> str | None:
        tried = (name, *spellings(name))
        return next((other for other in tried if os.path.isfile(os.path.join(folder, other))), None)

    names = [picture.file_name for picture in labels.pictures]
    probes = names[:: max(1, len(names) // _PROBES)]
    hits = {
        folder: sum(find(folder, name) is not None for name in probes) for folder in ([given] if given else folders)
    }
    labels.folder = max(hits, key=hits.__getitem__)
    if not hits[labels.folder]:
        raise InputError(
            f"{labels.source}: its images, such as {names[0]}, are not in {first_few(hits, 9)}. "
            f"Give their folder with {flag}."
        )
    present = set(os.listdir(labels.folder))
    for picture in labels.pictures:
        if picture.file_name not in present:
            picture.file_name = find(labels.folder, picture.file_name) or picture.file_name
    if len({picture.file_name for picture in labels.pictures}) < len(set(names)):
        raise InputError(
            f"{labels.source}: different file names lead to one file in {labels.folder}. "
            f"Give the right folder with {flag}."
        )


class ImageIndex:
    """Finds the image of a label file that has one image: beside it, or in a folder of images next to its folder."""

    def __init__(self, files: Iterable[str], split: str | None, request: Request) -> None:
        self._given, self._flag = given_image_folder(split, request)
        self._by_stem: dict[str, list[str]] = {}
        for path in list_images(self._given) if self._given else filter(is_image, files):
            self._by_stem.setdefault(stem_of(path), []).append(path)

    def _folders(self, label_file: Path) -> Iterable[Path]:
        parts = label_file.parent.parts
        if self._given:
            return (self._given.joinpath(*parts[start:]) for start in range(len(parts), 0, -1))
        swapped = ((*parts[:i], name, *parts[i + 1 :]) for i in range(len(parts) - 1, 0, -1) for name in _IMAGE_FOLDERS)
        return (Path(*folder) for group in ([parts], swapped, [parts[:-1]]) for folder in group)

    def image_of(self, label_file: str, recorded: str | None) -> str:
        """The image that has the label file's name or, failing that, the name ``recorded`` in it."""
        recorded = (recorded or "").replace("\\", "/")
        for name in (os.path.basename(label_file), recorded, os.path.basename(recorded)):
            for folder in self._folders(Path(label_file)) if name else ():
                found = self._by_stem.get(stem_of(os.path.normpath(folder / name)), [])
                exact = [path for path in found if os.path.basename(path) == os.path.basename(recorded)]
                if len(exact or found) > 1:
                    raise InputError(f"{label_file}: it could belong to {' or '.join(found)}. Remove one of them.")
                if found:
                    return (exact or found)[0]
        raise InputError(
            f"{label_file}: its image {recorded} is not near it. Give the images' folder with {self._flag}."
        )


def with_note(read: Callable[[], Annotations], note: str) -> Callable[[], Annotations]:
    def read_and_note() -> Annotations:
        labels = read()
        labels.notes.append(note)
        return labels

    return read_and_note


def by_folder(label_files: Sequence[str], root: Path, read: Callable[[list[str], str | None], Annotations]) -> Sources:
    """Label files in the splits that their folders' names give."""
    by_split: dict[str | None, list[str]] = {}
    for path in label_files:
        by_split.setdefault(split_of(os.path.dirname(path)[len(str(root)) :]), []).append(path)
    return {split: functools.partial(read, paths, split) for split, paths in by_split.items()}
