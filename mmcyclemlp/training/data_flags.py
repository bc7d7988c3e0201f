"""Record the flags that a run read its data with, and read the same data with them again, wherever it is now."""

import dataclasses
import hashlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from mmengine.logging import print_log

from ..data.splits import DataOptions, DataSet, Request
from ..errors import InputError


def recorded_options(options: DataOptions) -> dict[str, Any]:
    """Places under the data root are relative to it, so that they move with it."""
    record = options.as_record()
    for name in ("train_ann", "train_dir", "val_ann", "val_dir"):
        if name in record and Path(record[name]).is_relative_to(options.root):
            record[name] = str(Path(record[name]).relative_to(options.root))
    return record


def validation_digest(data: DataSet) -> str:
    """It survives moving the images, or saving them in another format."""
    names = sorted(Path(path).stem for path in data.splits["val"].paths)
    return hashlib.sha256(ascii(names).encode()).hexdigest()


def _is_runs_root(request: Request, record: Mapping[str, Any]) -> bool:
    is_named = bool(request.options.data_root)  # The current folder says nothing of which data is meant.
    return is_named and request.options.root.resolve() == Path(record["options"]["data_root"]).resolve()


def _recorded_places(split: str, request: Request, record: Mapping[str, Any]) -> dict[str, str]:
    """The run's ``ann`` and ``dir`` of a split, unless the user's flags or another data root replace them."""
    options, ann, folder = request.options, f"{split}_ann", f"{split}_dir"
    places = {name: options.root / place for name in (ann, folder) if (place := record["options"].get(name))}
    if getattr(options, ann):
        return {}
    if getattr(options, folder):  # A file of labels names its images. A folder of masks might pair with the wrong ones.
        places = {name: path for name, path in places.items() if name == ann and path.is_file()}
    is_needed = split in request.splits or record["held_out"]
    is_there = all(path.is_relative_to(options.root) and path.exists() for path in places.values())
    if _is_runs_root(request, record):
        is_there = is_needed or all(path.exists() for path in places.values())
    return {name: str(path) for name, path in places.items()} if is_there else {}


def with_recorded_flags(request: Request, record: Mapping[str, Any] | None) -> Request:
    """``request``, with the run's flags wherever the user gave none."""
    if not record:
        return request
    flags: dict[str, Any] = _recorded_places("train", request, record) | _recorded_places("val", request, record)
    for name in ("data_format", "crowd_as_objects"):
        flags[name] = getattr(request.options, name) or record["options"][name]
    subset = request.subset or (record["subset"] and not request.training)
    return dataclasses.replace(request, options=dataclasses.replace(request.options, **flags), subset=subset)


def read_as_recorded(read: Callable[[Request], DataSet], request: Request, record: Mapping[str, Any] | None) -> DataSet:
    """Read with the run's flags if this is the run's data, which under another root only its images can tell."""
    as_recorded = with_recorded_flags(request, record)
    if not record or as_recorded == request or _is_runs_root(request, record):
        return read(as_recorded)
    try:
        data = read(as_recorded)
        if validation_digest(data) == record["validated_on"]:
            return data
        reason = "its validation images are others"
    except InputError as error:
        reason = str(error)
    print_log(f"{request.options.root} is read without the data flags of the checkpoint's run: {reason}", "current")
    return read(request)
