"""PASCAL VOC XML: a file for each image, split by the lists in ``ImageSets/Main`` or by folders."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any
from xml.etree.ElementTree import Element

import msgspec

from ...errors import InputError, first_few
from ..files import SPLIT_NAMES, child, list_files, naming, read_lines, read_xml, stem_of
from ..splits import Request
from .locating import ImageIndex, by_folder, with_note
from .records import Annotations, Coordinate, Sources, box_between


class _Corners(msgspec.Struct):
    xmin: Coordinate
    ymin: Coordinate
    xmax: Coordinate
    ymax: Coordinate


class _Object(msgspec.Struct):
    name: Annotated[str, msgspec.Meta(min_length=1)]
    bndbox: _Corners
    difficult: str = "0"


def root_tag(path: str) -> str | None:
    """The outermost tag of an XML file, from its start alone."""
    with naming(path), open(path, "rb") as file:
        found = re.search(rb"<([A-Za-z]+)[\s>]", file.read(2048).replace(b"\0", b""))
    return found and found[1].decode()


def _fields(element: Element, depth: int = 2) -> Any:
    if not (len(element) and depth):
        return (element.text or "").strip()
    return {part.tag: value for part in element if (value := _fields(part, depth - 1))}


def _polygon(element: Element) -> list[list[str | None]]:
    """Roboflow adds x1, y1, x2 and so on. They stay text, to be checked only if masks are needed."""
    count = len(element.findall("polygon/*"))
    corners = {part.tag: (part.text or "").strip() for part in element.findall("polygon/*")}
    return [[corners.get(f"{axis}{i + 1}") for i in range(count // 2) for axis in "xy"]]


def _read(files: Sequence[str], request: Request, paths: list[str], split: str | None) -> Annotations:
    labels, index = Annotations(Path(paths[0]).parent, request.options.root), ImageIndex(files, split, request)
    for path in paths:
        root = read_xml(path)
        if root.find("object/polygon/pt") is not None:
            raise InputError(f"{path}: this is the XML of MIT's LabelMe, which we do not read. Export it as COCO JSON.")
        size = [(root.findtext(f"size/{side}") or "").strip() for side in ("width", "height")]
        labels.add_picture(index.image_of(path, root.findtext("filename")), path, *size)
        for number, element in enumerate(root.findall("object"), 1):
            with naming(f"{path}: object {number}"):
                found = msgspec.convert(_fields(element), _Object, strict=False)
            box = box_between(*msgspec.structs.astuple(found.bndbox))
            labels.add_object(found.name, box, _polygon(element), crowd=found.difficult.lower() in ("1", "true"))
    labels.names = dict(sorted(labels.names.items()))
    return labels


def _in_list(listing: Path, folder: Path, paths: list[str], may_be_absent: bool = False) -> list[str]:
    """Those of the label files under ``folder`` that ``listing`` names."""
    by_name = {stem_of(path[len(str(folder)) + 1 :]): path for path in paths}
    lines = [stem_of(f"{line}.xml") for line in read_lines(listing)]
    stems = [line if line in by_name else stem_of(line) for line in lines]
    if not may_be_absent and (absent := [stem for stem in stems if stem not in by_name]):
        raise InputError(f"{listing}: {folder} has no XML file for {first_few(absent)}")
    return [by_name[stem] for stem in stems if stem in by_name]


def is_list(path: Path) -> bool:
    return path.suffix.lower() == ".txt" and path.parent.parent.name.lower() == "imagesets"


def read_list(listing: Path, split: str, request: Request) -> Annotations:
    """The images of one file in ``ImageSets``, whatever its name."""
    root = listing.parents[2]
    files, folder = list_files(root), child(root, ["Annotations"]) or root / "Annotations"
    paths = [path for path in files if path[-4:].lower() == ".xml" and Path(path).is_relative_to(folder)]
    if not (listed := _in_list(listing, folder, paths)):
        raise InputError(f"{listing}: it lists no image")
    return _read(files, request, listed, split)


def _listed(folder: Path, paths: list[str]) -> dict[str, list[str]]:
    """The label files of each split that ``ImageSets/Main`` lists."""
    lists = child(child(folder.parent, ["ImageSets"]), ["Main"])
    found = {}
    for split, names in (SPLIT_NAMES | {"train": (*SPLIT_NAMES["train"], "trainval")}).items() if lists else ():
        present = {path.stem.lower(): path for path in lists.glob("*.txt")}  # type: ignore[union-attr]
        if listing := next((present[name] for name in names if name in present), None):
            found[split] = _in_list(listing, folder, paths, may_be_absent=split == "test")
    if "train" in found and "val" in found:  # `trainval` holds both.
        validated = set(found["val"])
        found["train"] = [path for path in found["train"] if path not in validated]
    return {split: listed for split, listed in found.items() if listed}


def find(request: Request, files: Sequence[str], base: Path) -> Sources:
    """The VOC files among those of ``files`` that lie under ``base``."""
    paths = [path for path in files if path[-4:].lower() == ".xml" and Path(path).is_relative_to(base)]
    paths = [path for path in paths if root_tag(path) == "annotation"]
    by_annotations_folder: dict[Path, list[str]] = {}
    for path in paths:
        if folder := next((up for up in Path(path).parents if up.name.lower() == "annotations"), None):
            by_annotations_folder.setdefault(folder, []).append(path)
    by_split: dict[str | None, list[str]] = {}
    for folder, inside in by_annotations_folder.items():  # VOC2007 and VOC2012 may lie side by side.
        for split, listed in _listed(folder, inside).items():
            by_split.setdefault(split, []).extend(listed)
    read = functools.partial(_read, files, request)
    if not by_split.keys() & {"train", "val"}:
        return by_folder(paths, base, read)
    sources: Sources = {split: functools.partial(read, listed, split) for split, listed in by_split.items()}
    unlisted = sorted(set(paths).difference(*by_split.values()))
    if unlisted and "train" in sources:  # No fault: VOC2012 itself has files that only its other tasks list.
        note = f"passed over {len(unlisted)} XML files that ImageSets/Main does not list: {first_few(unlisted, 2)}"
        sources["train"] = with_note(sources["train"], note)
    return sources
