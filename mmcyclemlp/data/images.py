"""Read images, and check many of them quickly."""

import functools
import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps

from ..errors import InputError, some
from ..system import cores

SUFFIXES = frozenset({".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm"})
MAX_PIXELS = 80_000_000
_FULL_16_BITS = 65535
_END_MARKERS = {"JPEG": b"\xff\xd9", "MPO": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}
_FILES_PER_PROCESS = 50
Result = TypeVar("Result")


def is_hidden(name: str) -> bool:
    """Whether a file or folder is the system's litter rather than the user's data."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini")


def list_files(folder: str | Path) -> list[str]:
    """The visible files in and below ``folder``, sorted."""
    found = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not is_hidden(name)]
        found += [os.path.join(parent, name) for name in names if not is_hidden(name)]
    return sorted(found)


def is_image(path: str) -> bool:
    """Whether the name is that of an image that we read."""
    return path[path.rfind(".") :].lower() in SUFFIXES


def list_images(folder: str | Path) -> list[str]:
    """The images in and below ``folder``, sorted."""
    return list(filter(is_image, list_files(folder)))


@contextmanager
def open_image(path: str | Path) -> Iterator[Image.Image]:
    """``Image.open`` with our size limit. Any failure inside the block names the file."""
    try:
        with Image.open(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise InputError(
            f"{path}: more than the limit of {MAX_PIXELS // 10**6} megapixels; cut it into tiles"
        ) from None
    except FileNotFoundError:
        raise InputError(f"{path}: no such file") from None
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"{path}: damaged or not an image ({error})") from error


def _is_deep(image: Image.Image) -> bool:
    # Pillow would clip 16-bit grey and drop the low byte of 16-bit colour.
    return image.mode.startswith(("I", "F")) or any(";16" in str(tile[3]) for tile in image.tile)  # type: ignore[attr-defined]


def _read_deep(path: str | Path, upright: bool) -> np.ndarray:
    flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH | (0 if upright else cv2.IMREAD_IGNORE_ORIENTATION)
    pixels = cv2.imdecode(np.fromfile(path, np.uint8), flags)
    if pixels is None or pixels.dtype not in (np.uint8, np.uint16):
        raise InputError(f"{path}: damaged, or its pixels are not 8-bit or 16-bit unsigned integers")
    return pixels


def require_fitting_white_level(peak: int, typical: int, white_level: int | None, source: object) -> None:
    """Refuse 16-bit pixels that would come out nearly black or mostly white."""
    # With no level from training, 14-bit data is as likely as a dim 16-bit picture.
    too_dark = 0 < peak < ((white_level + 1) // 16 if white_level else 1 << 14)
    if too_dark or typical > (white_level or _FULL_16_BITS):
        raise InputError(
            f"{source}: its 16-bit values reach {peak}, so with {white_level or _FULL_16_BITS} as white it would be "
            f"{'nearly black' if too_dark else 'mostly white'}. Give the value that is white with --white-level, "
            "such as 4095 for a 12-bit camera."
        )


def read_image(
    path: str | Path, *, upright: bool = True, white_level: int | None = None, check_level: bool = False
) -> np.ndarray:
    """An (H, W, 3) BGR uint8 array. ``upright`` applies the EXIF orientation; ``white_level`` is for 16 bits."""
    with open_image(path) as image:
        if _is_deep(image):
            pixels = _read_deep(path, upright)
            if pixels.dtype == np.uint8:
                return pixels
            if check_level:
                require_fitting_white_level(int(pixels.max()), int(np.median(pixels[::8, ::8])), white_level, path)
            return cv2.convertScaleAbs(pixels, alpha=255 / (white_level or _FULL_16_BITS))
        if upright:
            ImageOps.exif_transpose(image, in_place=True)
        return cv2.cvtColor(np.asarray(image if image.mode == "RGB" else image.convert("RGB")), cv2.COLOR_RGB2BGR)


class Header(NamedTuple):
    """An image's stored (width, height), its EXIF orientation and, if it has 16 bits, its largest value."""

    size: tuple[int, int]
    orientation: int
    peak: int

    @property
    def upright_size(self) -> tuple[int, int]:
        return self.size[::-1] if self.orientation in (5, 6, 7, 8) else self.size


def read_header(path: str, decode: bool = False) -> Header:
    """Check one file. Unless ``decode``, only files without a proper end marker are decoded."""
    with open_image(path) as image:
        # The size tags of a TIFF are the stored ones; Pillow's `size` may already be turned.
        tags = getattr(image, "tag_v2", None)
        size = (tags[ExifTags.Base.ImageWidth], tags[ExifTags.Base.ImageLength]) if tags else image.size
        # For a PNG without EXIF in its header, `getexif` would decode the whole file.
        exif = image.getexif() if "exif" in image.info or tags else {}
        orientation = exif.get(ExifTags.Base.Orientation, 1)
        orientation = orientation if orientation in range(1, 9) else 1
        if _is_deep(image):
            pixels = _read_deep(path, upright=False)
            return Header(size, orientation, int(pixels.max()) if pixels.dtype == np.uint16 else 0)
        marker = _END_MARKERS.get(image.format or "")
        if marker and not decode:
            with open(path, "rb") as file:
                file.seek(-len(marker), os.SEEK_END)
                decode = file.read() != marker
        if decode or not marker:
            image.load()
        return Header(size, orientation, 0)


def _attempt(read: Callable[[str], Result], path: str) -> Result | InputError:
    try:
        return read(path)
    except InputError as error:
        return InputError(str(error))


def _map_on_processes(function: Callable[[str], Result], paths: Sequence[str], processes: int) -> list[Result]:
    # Unlike multiprocessing's pool, this one notices a killed worker.
    pool = ProcessPoolExecutor(processes, multiprocessing.get_context("fork"), _leave_signals_to_parent)
    try:
        return list(pool.map(function, paths, chunksize=min(500, len(paths) // (4 * processes) + 1)))
    except BrokenProcessPool:
        raise InputError(
            f"A process that checked the files, such as {paths[0]}, was killed. The memory may have run out."
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)


def _leave_signals_to_parent() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def read_all(read: Callable[[str], Result], paths: Sequence[str]) -> list[Result]:
    """``read`` each path, on all cores. One error lists the files that failed."""
    attempt = functools.partial(_attempt, read)
    processes = min(cores(), 32, len(paths) // _FILES_PER_PROCESS)
    results = _map_on_processes(attempt, paths, processes) if processes > 1 else list(map(attempt, paths))
    if faults := [result for result in results if isinstance(result, InputError)]:
        raise InputError(f"{len(faults)} of {len(paths)} files cannot be used:\n  " + some(faults, 10, "\n  "))
    return results  # type: ignore[return-value]


@dataclass(frozen=True)
class ImageFacts:
    """What the check of a split's images found."""

    upright: bool
    peak: int
    sizes: list[tuple[int, int]]


def check_images(paths: Sequence[str], label_sizes: Sequence[tuple[int, int] | None], decode: bool) -> ImageFacts:
    """Check images against the (width, height) of their labels, where known.

    Labelling tools differ on whether they apply EXIF orientation. The label sizes tell which did.
    """
    headers = read_all(functools.partial(read_header, decode=decode), paths)
    wrong: list[str] = []
    turned: list[str] = []
    stored: list[str] = []
    for path, header, size in zip(paths, headers, label_sizes, strict=True):
        if size is not None and size not in (header.size, header.upright_size):
            wrong.append(f"{path} is {'x'.join(map(str, header.upright_size))}, its labels {size[0]}x{size[1]}")
        elif size is not None and header.size != header.upright_size:
            (stored if size == header.size else turned).append(path)
    if wrong:
        raise InputError(f"{len(wrong)} images differ in size from their labels:\n  " + some(wrong, 10, "\n  "))
    if stored and turned:
        raise InputError(
            f"{turned[0]} was labelled with its EXIF rotation applied, but {stored[0]} without. "
            "Save the images of one kind as they were labelled, without the orientation tag."
        )
    sizes = [header.size if stored else header.upright_size for header in headers]
    return ImageFacts(not stored, max((header.peak for header in headers), default=0), sizes)
