"""Run a loaded model on images."""

import collections
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmcv.image import rescale_size
from mmengine.dataset import Compose, pseudo_collate
from mmengine.registry import DefaultScope

from ..compat.config import dicts_in
from ..config.backbone_needs import require_rgb
from ..config.origins import is_yours
from ..config.settings import lookup
from ..data.images import read_image
from ..data.labels import Labels
from ..errors import InputError
from ..ops import heads

Source = str | Path | np.ndarray
_KEEP_SIZE = {"type": "Resize", "scale_factor": 1.0}
_READERS = 4
_SHORTEST_SIDE = 3  # Of what the stem can take.
_LONGEST_STRETCH = 20_000  # RetinaNet sets only the short side, so a small banner could take gigabytes.
_PIXELS_PER_BATCH = {"cpu": 1 << 20, "other": 1 << 23}


def preprocessing(model: Any, keep_size: bool = False) -> list[dict[str, Any]]:
    """The steps of the test pipeline that follow loading. ``keep_size`` leaves out the resizing."""
    require_rgb(model.cfg, own_loader_counts=False)
    steps = lookup(model.cfg, "test_dataloader.dataset.pipeline")
    if not steps:
        raise InputError("The config has no test_dataloader.dataset.pipeline to prepare images with")
    steps = [step for step in steps if not step["type"].rpartition(".")[2].startswith("Load")]
    return [_KEEP_SIZE, steps[-1]] if keep_size else steps


def load_image(model: Any, source: Source) -> np.ndarray:
    """A BGR image, read as the model's training images were."""
    if not isinstance(source, np.ndarray):
        level = model.cfg.get("image_white_level")
        return read_image(source, white_level=level, check_level=not is_yours(model.cfg, "image_white_level"))
    if source.dtype != np.uint8 or source.shape[2:] != (3,) or not source.size:
        raise InputError(
            f"An image array must be (H, W, 3) uint8 in BGR order, got {source.dtype} of shape {source.shape}"
        )
    return source


def _check_resizing(image: np.ndarray, steps: list[dict[str, Any]], name: object) -> None:
    """Refuse a strip that keeping its proportions would shrink to nothing or blow up beyond the memory."""
    height, width = image.shape[:2]
    if min(height, width) < _SHORTEST_SIDE and any(step.get("scale_factor") == 1 for step in steps):
        raise InputError(f"{name}: at {width}x{height} it is too small to keep its size")
    for step in steps:
        if step.get("keep_ratio") and step.get("scale"):
            size = rescale_size((width, height), tuple(np.broadcast_to(step["scale"], 2).tolist()))
            if min(size) < _SHORTEST_SIDE or max(size) > max(height, width, _LONGEST_STRETCH):
                raise InputError(
                    f"{name}: at {width}x{height} it is too narrow, and would be resized to {size[0]}x{size[1]}. "
                    "Cut it into tiles, or give --keep-size."
                )


def _read_ahead(read: Callable[[Any], Any], sources: Iterable[Any]) -> Iterator[Any]:
    """``map`` on threads, never more than a few items ahead."""
    with ThreadPoolExecutor(_READERS) as pool:
        pending: collections.deque = collections.deque()
        for source in sources:
            pending.append(pool.submit(read, source))
            if len(pending) > _READERS:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


@torch.inference_mode()
def _run_batch(model: Any, samples: list[dict[str, Any]]) -> list[Labels]:
    with heads.recycling(next(model.parameters())):
        outputs = model.test_step(pseudo_collate(samples))
    return [Labels.from_prediction(output.to_dict(), model.dataset_meta["classes"]) for output in outputs]


def _run_group(model: Any, group: Sequence[dict[str, Any] | InputError]) -> list[Labels | InputError]:
    """Batch only images of one size: the gates average over padding, so padding would change results."""
    results: list[Any] = list(group)
    by_size: dict[torch.Size, list[int]] = {}
    for i, sample in enumerate(group):
        if not isinstance(sample, InputError):
            by_size.setdefault(sample["inputs"].shape[1:], []).append(i)
    budget = _PIXELS_PER_BATCH["cpu" if next(model.parameters()).is_cpu else "other"]
    for size, indices in by_size.items():
        step = max(1, budget // size.numel())
        for batch in (indices[start : start + step] for start in range(0, len(indices), step)):
            for i, labels in zip(batch, _run_batch(model, [results[i] for i in batch]), strict=True):
                results[i] = labels
    return results


def iter_predictions(
    model: Any,
    sources: Iterable[Any],
    batch_size: int = 16,
    steps: list[dict[str, Any]] | None = None,
    load: Callable[[Any, Any], np.ndarray] = load_image,
) -> Iterator[Labels | InputError]:
    """For each source in order, its prediction or the reason that it cannot be read. Memory stays flat."""
    if batch_size < 1:
        raise InputError(f"The batch size must be at least 1, got {batch_size}")
    steps = steps or preprocessing(model)
    with DefaultScope.overwrite_default_scope(model.cfg.default_scope):
        pipeline = Compose(steps)
    if not any(step.keys() & {"scale", "crop_size"} for step in dicts_in(steps)):
        batch_size = 1  # Images at their own size can be large.

    def prepare(source: Any) -> dict[str, Any] | InputError:
        try:
            image = load(model, source)
            _check_resizing(image, steps, "An image array" if isinstance(source, np.ndarray) else source)
        except InputError as error:
            return error
        sample = pipeline(
            {"img": image, "img_shape": image.shape[:2], "ori_shape": image.shape[:2], "img_id": 0, "img_path": None}
        )
        sample["data_samples"].set_metainfo({"windows": steps[0] is _KEEP_SIZE})
        return sample

    prepared = _read_ahead(prepare, sources)
    while group := list(itertools.islice(prepared, batch_size)):
        yield from _run_group(model, group)


def predict(
    model: Any, images: Source | Iterable[Source], batch_size: int = 16, keep_size: bool = False
) -> list[Labels]:
    """One ``Labels`` for each image: a path, or an (H, W, 3) uint8 array in BGR order.

    With ``keep_size``, images are not resized as in the config, and a segmenter slides a window over large ones.
    """
    sources = [images] if isinstance(images, Source) else images
    results = []
    for result in iter_predictions(model, sources, batch_size, preprocessing(model, keep_size)):
        if isinstance(result, InputError):
            raise result
        results.append(result)
    return results
