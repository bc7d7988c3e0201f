"""YOLO text files of boxes or polygons: with Ultralytics' or Roboflow's ``data.yaml``, or with a list of names."""

import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import msgspec
import yaml

from ...errors import InputError, first_few
from ..files import naming, read_lines, read_text, spellings, split_of, stem_of
from ..images import is_image, list_images
from ..splits import Request
from .locating import by_folder, given_image_folder, with_note
from .records import Annotations, Sources

_NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
_Index = Annotated[int, msgspec.Meta(ge=0, lt=100_000)]
_Fraction = Annotated[float, msgspec.Meta(ge=-1, le=2)]


class _Description(msgspec.Struct):
    names: list[str] | dict[_Index, str]
    path: str = ""
    train: str | list[str] = ""
    val: str | list[str] = ""
    valid: str | list[str] = ""
    test: str | list[str] = ""
    kpt_shape: Any = None
    roboflow: Any = None


def _label_file(image: str) -> str | None:
    """Under ``labels`` in place of the last folder called ``images``, or else beside the image."""
    stem = os.path.splitext(image)[0]
    before, found, after = stem.rpartition(f"{os.sep}images{os.sep}")
    apart = [os.path.join(before, "labels", after)] if found else []
    return next((path for place in (*apart, stem) if os.path.isfile(path := f"{place}.txt")), None)


def _add_line(labels: Annotations, words: list[str], names: dict[int, str] | None, has_keypoints: bool) -> None:
    index = msgspec.convert(words[0], _Index, strict=False)
    if names is not None and index not in names:
        raise ValueError(
            f"its class is {index}, but the names are {first_few(f'{i}: {name}' for i, name in names.items())}"
        )
    try:
        values = msgspec.convert([float(word) for word in words[1 : 5 if has_keypoints else None]], list[_Fraction])
    except msgspec.ValidationError:
        raise ValueError("its coordinates must be fractions of the image's width and height") from None
    name = str(index) if names is None else names[index]
    if len(values) == 4:
        x, y, width, height = values
        labels.add_object(name, [x - width / 2, y - height / 2, width, height])
    elif len(values) >= 6 and len(values) % 2 == 0:
        labels.add_object(name, mask=[values])
    else:
        raise ValueError(f"it has {len(values)} coordinates; a box has 4, and a polygon an even number from 6")


def _read(
    source: Path,
    names: dict[int, str] | None,
    has_keypoints: bool,
    request: Request,
    images: list[str],
    split: str | None,
) -> Annotations:
    if given := given_image_folder(split, request)[0]:
        images = list_images(given)
    declared: dict[Any, str] = {name: name for _, name in sorted((names or {}).items())}
    labels = Annotations(source, request.options.root, names=declared, in_fractions=True)
    for image in images:
        labels.add_picture(image, path := _label_file(image))
        for number, line in enumerate(read_text(path).splitlines() if path else [], 1):
            if words := line.replace(",", " ").split():
                with naming(f"{path}: line {number}"):
                    _add_line(labels, words, names, has_keypoints)
    if not labels.label_files:
        raise InputError(
            f"{source}: there is no label file for any image, such as {first_few(images, 1) or 'none at all'}"
        )
    if bare := [picture.file_name for picture in labels.pictures if picture.id not in labels.label_files]:
        labels.notes.append(f"{len(bare)} images have no label file, so no objects: {first_few(bare, 2)}")
    if names is None:
        labels.names = dict(sorted(labels.names.items(), key=lambda item: int(item[1])))
    return labels


def _resolve(entry: str, folder: Path, written_base: str = "") -> Path | None:
    """Inside the export first: Roboflow writes ``../train/images`` for ``train/images``, and others their own disks."""
    whole = os.path.join(written_base, entry)
    inside = (folder / name for text in (whole, entry) for name in spellings(text) if ".." not in name)
    return next((Path(os.path.normpath(p)) for p in (*inside, folder / whole) if os.path.exists(p)), None)


def _images_of(entries: str | list[str], path: Path, written_base: str) -> list[str] | None:
    """The images that a split's folders, lists and files give. ``None`` if one of those is missing."""
    images = []
    for entry in [entries] if isinstance(entries, str) else entries:
        place = _resolve(entry, path.parent, written_base) if entry else None
        if place is None:
            return None
        if place.is_dir() or is_image(str(place)):
            images += list_images(place) if place.is_dir() else [str(place)]
        else:
            images += [str(_resolve(line, place.parent) or place.parent / line) for line in read_lines(place)]
    return list(dict.fromkeys(images))


def _load_yaml(path: str | Path) -> Any:
    with naming(path):
        return yaml.load(read_text(path), yaml.BaseLoader)  # All text, so that a class called "no" stays that.


def _refuse(message: str) -> Annotations:
    raise InputError(message)


def _without_val(path: Path, described: _Description, unused: list[str], sources: Sources) -> Sources:
    """``val`` names a place that has no images. Only Roboflow does that on purpose, for a split that is empty."""
    entry = described.val or described.valid
    fault = f"{path}: val: there are no images at {entry!r}"
    folders = sorted({os.path.dirname(image) for image in unused if _label_file(image)})
    if not folders and "train" in sources and (described.roboflow or entry == "../valid/images"):
        return sources | {"train": with_note(sources["train"], fault)}
    hint = f", and no split has the labelled images in {first_few(folders)}" if folders else ""
    message = f"{fault}{hint}. Correct or remove that line, or give the images' folder with --val-dir."
    return sources | {"val": functools.partial(_refuse, message)}  # Not at once, since --val-ann may replace it.


def _from_yaml(path: Path, request: Request, files: Sequence[str]) -> Sources:
    with naming(path):
        described = msgspec.convert(_load_yaml(path), _Description, strict=False)
    names = described.names if isinstance(described.names, dict) else dict(enumerate(described.names))
    entries = {"train": described.train, "val": described.val or described.valid, "test": described.test}
    found = {split: images for split in entries if (images := _images_of(entries[split], path, described.path))}
    if "train" not in found and (request.training or not found):
        raise InputError(f"{path}: train: there are no images at {described.train!r}")
    if val_dir := request.options.path("val", "dir"):
        found["val"] = list_images(val_dir)
    lacks_val = entries["val"] and "val" not in found and "held_out" not in request.known
    listed = found.get("val", [])
    if not val_dir and (trained_on := set(found.get("train", ()))):  # Scores on the training images would mislead.
        found["val"] = [image for image in listed if image not in trained_on]
    read = functools.partial(_read, path, names, described.kpt_shape is not None, request)
    sources: Sources = {split: functools.partial(read, images, split) for split, images in found.items() if images}
    if "val" in sources and (shared := len(listed) - len(found["val"])):
        sources["val"] = with_note(sources["val"], f"left out {shared} images that are also for training")
    if not lacks_val:
        return sources
    nearby = {os.path.normpath(file) for file in files if is_image(file) and Path(file).is_relative_to(path.parent)}
    return _without_val(path, described, list(nearby.difference(*found.values())), sources)


def _given_names(request: Request, images: list[str]) -> list[str] | None:
    """The names for labels that come without any: those of ``--classes``, or else the checkpoint's."""
    names = request.given_classes()
    if names is None or request.options.classes:
        return names
    names = list(request.known.get("polygon_names", names))  # A segmenter's classes gain a background.
    lines = (line for path in filter(None, map(_label_file, images)) for line in read_lines(path))
    indices = (word for line in lines for word in line.replace(",", " ").split()[:1])
    # A run without names called its classes by their indices, which may have gaps.
    return None if all(map(str.isdigit, names)) and set(indices) <= set(names) else names


def find(request: Request, files: Sequence[str], base: Path) -> Sources:
    """The YOLO data that ``base`` is the description of, or that lies under it."""
    inside = [path for path in files if path == str(base) or path.startswith(os.path.join(base, ""))]
    described = [path for path in inside if path.lower().endswith((".yaml", ".yml")) and "names" in read_text(path)]
    described = [path for path in described if "names" in (_load_yaml(path) or ())]
    usual = [path for path in described if Path(path).stem in ("data", "dataset")]
    if len(usual or described) > 1:
        raise InputError(
            f"{base}: it has several YOLO descriptions, {first_few(described)}. Name one with --train-ann."
        )
    if described:
        return _from_yaml(Path((usual or described)[0]), request, files)
    texts = {os.path.basename(stem_of(path)) for path in inside if path.endswith(".txt")}
    images = [path for path in inside if is_image(path)]
    if not any(os.path.basename(stem_of(image)) in texts and _label_file(image) for image in images):
        return {}
    listing = next((path for name in _NAME_FILES for path in inside if os.path.basename(path) == name), None)
    listed = read_lines(listing) if listing else _given_names(request, images)
    names = None if listed is None else dict(enumerate(listed))
    sources = by_folder(images, base, functools.partial(_read, base, names, False, request))
    unsplit = (image for image in images if not split_of(os.path.dirname(image)[len(str(base)) :]))
    if not any(map(_label_file, unsplit)):  # Plots and samples lie around in many exports.
        sources.pop(None, None)
    return sources
