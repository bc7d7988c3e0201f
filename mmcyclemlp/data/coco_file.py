"""Read one COCO JSON file as labelling tools export it, mending what is harmless and refusing the rest."""

import contextlib
import gc
import json
import math
import os
import unicodedata
from array import array
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from pycocotools import mask as run_lengths

from ..errors import InputError, some


@dataclass
class CocoFile:
    """A parsed file. ``changed`` says whether OpenMMLab needs a rewritten copy of it."""

    path: Path
    content: dict[str, Any]
    changed: bool
    image_dir: Path = Path()

    @property
    def images(self) -> list[dict[str, Any]]:
        return self.content["images"]

    @property
    def annotations(self) -> list[dict[str, Any]]:
        return self.content["annotations"]

    def class_names(self) -> dict[Any, str]:
        """Names by category id, without the unused parent category that Roboflow adds."""
        categories = self.content["categories"]
        used = {annotation["category_id"] for annotation in self.annotations}
        parents = {category.get("supercategory") for category in categories}
        return {
            category["id"]: category["name"]
            for category in categories
            if category["id"] in used or category.get("supercategory") != "none" or category["name"] not in parents
        }

    def mend(self, record: dict[str, Any], key: str, value: Any) -> None:
        if key not in record or record[key] != value or type(record[key]) is not type(value):
            record[key], self.changed = value, True


def mask_of(annotation: dict[str, Any], image: dict[str, Any]) -> dict[str, Any] | None:
    """The annotation's mask in compressed run-length form, if it has one."""
    shape = annotation.get("segmentation")
    if isinstance(shape, dict):
        return run_lengths.frPyObjects(shape, *shape["size"]) if isinstance(shape["counts"], list) else shape
    polygons = [list(polygon) for polygon in shape or [] if len(polygon) >= 6]
    return run_lengths.merge(run_lengths.frPyObjects(polygons, image["height"], image["width"])) if polygons else None


def _pack_polygons(record: dict[str, Any]) -> dict[str, Any]:
    """As Python floats, COCO's polygons would take over a gigabyte more."""
    if type(shape := record.get("segmentation")) is list:
        with contextlib.suppress(TypeError):  # The checks deal with other forms.
            record["segmentation"] = [array("d", polygon) for polygon in shape]
    return record


def load(path: Path) -> CocoFile:
    """Parse a file and check its ids."""
    text = path.read_bytes()
    gc.disable()  # Collections during the parse would triple its time.
    try:
        content = json.loads(text, object_hook=_pack_polygons)
    except ValueError as error:
        raise InputError(f"{path}: not valid JSON ({error})") from error
    finally:
        gc.enable()
    file = CocoFile(path, content, changed=not text.isascii() or b"\0" in text[:4])
    fields = {"images": ("id", "file_name"), "categories": ("id", "name"), "annotations": ("image_id", "category_id")}
    for section, required in fields.items():
        if not isinstance(content, dict) or not isinstance(content.get(section), list):
            raise InputError(f"{path}: not in COCO's format: it has no list of {section!r}")
        for record in content[section]:
            if not isinstance(record, dict) or required[0] not in record or required[1] not in record:
                raise InputError(
                    f"{path}: each of {section!r} needs {' and '.join(required)}; found {str(record)[:100]}"
                )
        ids = Counter(record["id"] for record in content[section] if "id" in record)
        if twice := [key for key, count in ids.items() if count > 1]:
            raise InputError(f"{path}: duplicate ids in {section!r}: {some(twice)}")
    if not file.images:
        raise InputError(f"{path}: it lists no images")
    for section, key in (("images", "image_id"), ("categories", "category_id")):
        new_ids = {record["id"]: number for number, record in enumerate(content[section], 1)}
        if stray := {annotation[key] for annotation in file.annotations} - new_ids.keys():
            raise InputError(
                f"{path}: annotations have the {key} {some(map(repr, stray))}, which is not in {section!r}"
            )
        if not all(type(old) is int and old >= 0 for old in new_ids):
            for record, name in [*((r, "id") for r in content[section]), *((a, key) for a in file.annotations)]:
                file.mend(record, name, new_ids[record[name]])
    # COCO's evaluators take a match with annotation 0 for a miss.
    if not all(type(annotation.get("id")) is int and annotation["id"] > 0 for annotation in file.annotations):
        for number, annotation in enumerate(file.annotations, 1):
            file.mend(annotation, "id", number)
    for category in content["categories"]:
        file.mend(category, "name", unicodedata.normalize("NFC", str(category["name"])))
    if "info" not in content:
        file.mend(content, "info", {})
    return file


def _spellings(name: str) -> list[str]:
    """What a ``file_name`` may be on this disk: exports keep the folders of the machine that made them."""
    parts = name.replace("\\", "/").split("/")
    tails = ["/".join(parts[start:]) for start in range(len(parts))]
    forms = (lambda t: t, lambda t: unicodedata.normalize("NFC", t), lambda t: unicodedata.normalize("NFD", t), unquote)
    return [form(tail) for tail in tails for form in forms]


def locate_images(file: CocoFile, folders: list[Path], flag: str) -> list[str]:
    """Choose the folder that holds the file's images, and return their paths."""

    def find(folder: Path, name: str) -> str | None:
        if os.path.isfile(os.path.join(folder, name)):
            return name
        return next((other for other in _spellings(name) if os.path.isfile(os.path.join(folder, other))), None)

    names = [str(image["file_name"]) for image in file.images]
    probes = names[:: max(1, len(names) // 20)]
    hits = {folder: sum(find(folder, name) is not None for name in probes) for folder in folders}
    file.image_dir = max(hits, key=hits.__getitem__)
    if not hits[file.image_dir]:
        raise InputError(
            f"{file.path}: its images, such as {names[0]}, are not in {some(hits, 9)}. Give their folder with {flag}."
        )
    for image, name in zip(file.images, names, strict=True):
        file.mend(image, "file_name", find(file.image_dir, name) or name)
    if len({image["file_name"] for image in file.images}) < len(set(names)):
        raise InputError(
            f"{file.path}: different file names lead to one file in {file.image_dir}. Give the right folder "
            f"with {flag}."
        )
    return [os.path.join(file.image_dir, image["file_name"]) for image in file.images]


def _check_annotation(file: CocoFile, annotation: dict[str, Any], image: dict[str, Any], needs_masks: bool) -> None:
    shape = annotation.get("segmentation")
    if shape and isinstance(shape, list) and not isinstance(shape[0], list | array):
        file.mend(annotation, "segmentation", [shape])
    if isinstance(shape, dict) and list(shape["size"]) != [image["height"], image["width"]]:
        raise ValueError(f"its mask is of size {shape['size']}, not the image's height and width")
    if type(annotation.get("iscrowd")) is not int:
        file.mend(annotation, "iscrowd", int(annotation.get("iscrowd") or 0))
    if needs_masks and not shape:
        raise ValueError("it has a box but no mask. Mask R-CNN needs masks; RetinaNet trains on boxes alone")
    if not annotation.get("bbox"):
        if (mask := mask_of(annotation, image)) is None:
            raise ValueError("it has neither a bbox nor a mask")
        file.mend(annotation, "bbox", run_lengths.toBbox(mask).tolist())
    left, top, width, height = annotation["bbox"]
    if not math.isfinite(left + top + width + height) or width < 0 or height < 0:
        raise ValueError(f"its bbox {annotation['bbox']} is not [x, y, width, height]")
    if left > image["width"] or top > image["height"] or left + width < 0 or top + height < 0:
        raise ValueError(f"its bbox {annotation['bbox']} is outside the {image['width']}x{image['height']} image")
    if (annotation.get("area") or 0) <= 0:
        mask = mask_of(annotation, image)
        area = float(width * height if mask is None else run_lengths.area(mask))
        if area != annotation.get("area"):
            file.mend(annotation, "area", area)


def check_annotations(file: CocoFile, needs_masks: bool) -> None:
    """Fill in missing fields, and refuse annotations that cannot be right. Image sizes must be known."""
    images = {image["id"]: image for image in file.images}
    for annotation in file.annotations:
        image = images[annotation["image_id"]]
        try:
            _check_annotation(file, annotation, image, needs_masks)
        except (KeyError, TypeError, ValueError) as error:
            cause = error if type(error) is ValueError else f"its bbox, area or segmentation is malformed ({error!r})"
            raise InputError(f"{file.path}: an annotation of {image['file_name']} cannot be used: {cause}") from error
    if file.annotations and all(max(annotation["bbox"]) <= 1 for annotation in file.annotations):
        raise InputError(f"{file.path}: every bbox lies within [0, 1]. COCO's format takes pixels, not fractions.")
