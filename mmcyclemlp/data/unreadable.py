"""Say what a folder that we cannot read seems to be."""

import re
from collections.abc import Sequence
from pathlib import Path

from ..errors import InputError
from .files import contents
from .images import is_image

# A pattern in a file's relative path, or in the start of a JSON file, and the layout that it gives away.
_PATH_SIGNS = {
    r"\.tfrecords?$": "TFRecord files",
    r"(^|/)labelTxt/": "DOTA's layout",
    r"(^|/)label_2/": "KITTI's layout",
    r"(^|/)ann/.*\.json$": "a Supervisely project",
    r"(^|/)imgsFine/": "CVAT's variant of Cityscapes",
    r"\.(nii|nii\.gz|dcm)$": "medical volumes",
    r"(^|/)_classes\.csv$": "a Roboflow export for another task",
    r"(^|/)(SegmentationClass|gtFine|masks?|trainannot)/": "masks for semantic segmentation",
    r"\.csv$": "labels in a CSV file",
    r"\.(zip|tar|tgz|tar\.gz|rar|7z)$": "an archive that is not unpacked",
}
_JSON_SIGNS = {
    rb'"(_via_[a-z_]+|shape_attributes)"': "a VIA project",
    rb'"(from_name|original_width|annotation_id)"': "Label Studio's own JSON (export it as COCO)",
    rb'"coordinates"\s*:\s*\{': "Create ML JSON",
    rb'"(items|label_groups)"\s*:': "Datumaro JSON",
    rb'"FeatureCollection"': "GeoJSON",
}


def _json_kind(path: str) -> str | None:
    with open(path, "rb") as file:
        start = file.read(1 << 16)
    return next((kind for sign, kind in _JSON_SIGNS.items() if re.search(sign, start)), None)


def unreadable_layout(root: Path, files: Sequence[str], readable: str, remedy: str) -> InputError:
    """The error for a data set in none of the ``readable`` layouts."""
    names = [path[len(str(root)) + 1 :] for path in files]
    kinds = [_json_kind(path) for path in [path for path in files if path.endswith(".json")][:20]]
    kinds += [kind for sign, kind in _PATH_SIGNS.items() if any(map(re.compile(sign).search, names))]
    kinds += ["images without label files"] * all(map(is_image, names)) * bool(names)
    guess = next((f", which seems to be {kind}" for kind in kinds if kind), "")
    return InputError(f"{root}: found {contents(root)}{guess}. This task reads {readable}. {remedy}")
