"""Run a loaded model on images. Nothing here imports torch, which an ONNX file does not need."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from ..data.images import Encoded, is_deep, read_image
from ..data.labels import Labels
from ..errors import InputError
from ..system import ahead
from . import tiles
from .predictor import Predictor, predictor_of
from .steps import KEEP_SIZE, Sample, Step, require_resizable

Source = str | Path | np.ndarray | Image.Image | bytes | bytearray | memoryview
Load = Callable[[Predictor, Any], np.ndarray]
TileSize = int | tuple[int, int]  # A square's side, or a height and a width.
_READERS = 4
_MAX_WHOLE_PIXELS, _WINDOW = 2048 * 1024, 1024  # For a segmenter that keeps its images' size.


def _name_of(source: Source) -> object:
    return source if isinstance(source, str | Path) else "An image in memory"


def _as_file(picture: Image.Image) -> Encoded:
    """Upright and uncompressed, so that every mode is read as its file would be."""
    file = Encoded()
    try:
        if getattr(picture, "tile", None) and is_deep(picture):  # Loading it could drop the lower of its 16 bits.
            stored: Any = picture.fp  # type: ignore[attr-defined]
            stored.seek(0)
            return Encoded(stored.read())
        ImageOps.exif_transpose(picture).save(file, "TIFF", compression="raw")
    except (AssertionError, AttributeError, OSError, ValueError) as error:
        raise InputError(f"{getattr(picture, 'filename', '') or file}: damaged or closed ({error})") from error
    return file


def load_image(predictor: Predictor, source: Source) -> np.ndarray:
    """A BGR image, read as the model's training images were."""
    if isinstance(source, np.ndarray):
        if source.dtype != np.uint8 or source.shape[2:] != (3,) or not source.size:
            raise InputError(
                f"An image array must be (H, W, 3) uint8 in BGR order, got {source.dtype} of shape {source.shape}"
            )
        return source
    if not isinstance(source, Source):
        raise InputError(
            f"An image must be a path, an array, a PIL image or a file's bytes, got {type(source).__name__}"
        )
    if isinstance(source, Image.Image):
        source = _as_file(source).getvalue()
    file = source if isinstance(source, str | Path) else Encoded(source)
    return read_image(file, white_level=predictor.white_level, check_level=not predictor.is_level_given)


def _run_group(predictor: Predictor, group: Sequence[Sample | InputError]) -> list[Labels | InputError]:
    """Batch only images of one size: the gates average over padding, so padding would change results."""
    results: list[Any] = list(group)
    by_size: dict[tuple[int, ...], list[int]] = {}
    for i, sample in enumerate(group):
        if not isinstance(sample, InputError):
            by_size.setdefault(tuple(sample["inputs"].shape[1:]), []).append(i)
    for (height, width), indices in by_size.items():
        step = max(1, predictor.pixels_per_batch // (height * width))
        for batch in (indices[start : start + step] for start in range(0, len(indices), step)):
            for i, labels in zip(batch, predictor.run([results[i] for i in batch]), strict=True):
                results[i] = labels
    return results


def _on_whole_images(
    predictor: Predictor, sources: Iterable[Any], batch_size: int, steps: Sequence[Step], load: Load
) -> Iterator[Labels | InputError]:
    preparer = predictor.preparer(steps)
    if not any(step.keys() & {"scale", "crop_size", "height"} for step in steps):
        batch_size = 1  # Images at their own size can be large.

    def prepare(source: Any) -> Sample | InputError:
        try:
            image = load(predictor, source)
            require_resizable(image, steps, _name_of(source))
        except InputError as error:
            return error
        return preparer(image)

    prepared = ahead(prepare, sources, _READERS)
    while group := list(itertools.islice(prepared, batch_size)):
        yield from _run_group(predictor, group)


def _raising(results: Iterable[Labels | InputError]) -> Iterator[Labels]:
    for result in results:
        if isinstance(result, InputError):
            raise result
        yield result


def _on_tiles(
    predictor: Predictor, source: Any, batch_size: int, steps: Sequence[Step], load: Load, tile: TileSize | None
) -> Labels | InputError:
    try:
        image = load(predictor, source)
        is_whole = tile is None and image.shape[0] * image.shape[1] <= _MAX_WHOLE_PIXELS
        places = tiles.cover(
            image.shape[:2], image.shape[:2] if is_whole else np.broadcast_to(tile or _WINDOW, 2).tolist()
        )
        crops = [image[place.rows, place.columns] for place in places]
        require_resizable(crops[0], steps, _name_of(source))
        return tiles.merge(places, _raising(_on_whole_images(predictor, crops, batch_size, steps, load_image)))
    except InputError as error:
        return error


def iter_predictions(
    predictor: Predictor,
    sources: Iterable[Any],
    batch_size: int = 16,
    steps: Sequence[Step] | None = None,
    load: Load = load_image,
    tile: TileSize | None = None,
) -> Iterator[Labels | InputError]:
    """For each source in order, its prediction or the reason that it cannot be read. Memory stays flat."""
    if batch_size < 1:
        raise InputError(f"The batch size must be at least 1, got {batch_size}")
    if tile is not None and (predictor.task == "cls" or np.min(tile) < tiles.SMALLEST):
        raise InputError(f"Tiles are for detectors and segmenters, and have at least {tiles.SMALLEST} pixels a side")
    steps = predictor.steps if steps is None else steps
    if tile or (predictor.task == "seg" and KEEP_SIZE in steps):
        return (_on_tiles(predictor, source, batch_size, steps, load, tile) for source in sources)
    return _on_whole_images(predictor, sources, batch_size, steps, load)


def predict(
    model: Any,
    images: Source | Iterable[Source],
    batch_size: int = 16,
    keep_size: bool = False,
    *,
    tile: TileSize | None = None,
) -> list[Labels]:
    """One ``Labels`` for each image: a path, a file's bytes, a PIL image, or an (H, W, 3) uint8 array in BGR order.

    With ``keep_size``, images are not resized as in the config, and a segmenter slides a window over large ones.
    With ``tile``, the model sees overlapping tiles of that side, or that height and width, each as if it were an image.
    """
    sources = [images] if isinstance(images, Source) else images
    steps = [KEEP_SIZE] if keep_size else None
    return list(_raising(iter_predictions(predictor_of(model), sources, batch_size, steps, tile=tile)))
