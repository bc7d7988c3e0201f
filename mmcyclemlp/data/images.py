"""Read images, and check many of them quickly."""

import functools
import gc
import io
import multiprocessing
import os
import signal
import struct
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps

from ..errors import InputError, first_few
from ..system import cores, log
from .files import list_files

SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".avif", ".gif", ".tif", ".tiff", ".ppm", ".pgm"}
)
_OTHER_PICTURES = (
    ".heic",
    ".heif",
    ".jxl",
    ".jp2",
    ".dng",
    ".cr2",
    ".cr3",
    ".nef",
    ".arw",
    ".psd",
    ".svg",
    ".exr",
    ".dcm",
    ".tga",
)
MAX_PIXELS = 80_000_000
_FULL_16_BITS = 65535
_END_MARKERS = {"JPEG": b"\xff\xd9", "MPO": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}
_JPEG_HEADER_BYTES, _JPEG_EXIF, _JPEG_FRAMES = 8192, b"\xff\xe1", (0xFFC0, 0xFFC1, 0xFFC2)
_FILES_PER_PROCESS = 50


class Encoded(io.BytesIO):
    """An image file in memory."""

    def __str__(self) -> str:
        return "An image in memory"


def _rewound(path: Any) -> Any:
    return Encoded(path.getvalue()) if isinstance(path, Encoded) else path


def is_image(path: str) -> bool:
    """Whether the name is that of an image that we read."""
    return path[path.rfind(".") :].lower() in SUFFIXES


def list_images(folder: str | Path) -> list[str]:
    """The images in and below ``folder``, sorted. A log line names pictures of other kinds."""
    files = list_files(folder)
    name_skipped_pictures(files)
    return list(filter(is_image, files))


def name_skipped_pictures(paths: Sequence[str]) -> None:
    if skipped := [path for path in paths if path.lower().endswith(_OTHER_PICTURES)]:
        log(f"Skipped {len(skipped)} pictures of a kind that we cannot read: {first_few(skipped)}")


def _unreadable_tiff(path: Any) -> str | None:
    """What keeps a sound TIFF file from being one grey or RGB picture."""
    import tifffile

    try:
        with tifffile.TiffFile(_rewound(path)) as file:
            page: Any = file.pages[0]
            if page.samplesperpixel - sum(extra > 0 for extra in page.extrasamples[:1]) not in (1, 3):
                return f"it has {page.samplesperpixel} bands. Save one or three of them"
            if page.samplesperpixel > 1 and page.photometric <= 1:
                return f"it has {page.samplesperpixel} grey bands. Save one of them, or three as RGB"
            if page.dtype is not None and page.dtype.name not in ("bool", "uint8", "uint16"):
                return f"its samples are {page.dtype.name}. Scale them to 8 or 16 bits, unsigned"
    except Exception:  # Then it is damaged, as Pillow says.
        return None
    return None


def _require_one_picture(image: Any, name: object) -> None:
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    if image.format == "TIFF" and 0 in image.tag_v2.get(ExifTags.Base.ExtraSamples, ()):  # Pillow would drop them.
        raise InputError(
            f"{name}: it has {image.tag_v2[ExifTags.Base.SamplesPerPixel]} bands. Save one or three of them."
        )
    if image.format == "MPO" or not getattr(image, "is_animated", False):  # A camera's MPO adds previews.
        return
    size, count = image.size, image.n_frames
    image.seek(1)
    is_preview = image.format == "TIFF" and image.size[0] < size[0]
    image.seek(0)
    if not is_preview:
        kind = "pages" if image.format == "TIFF" else "frames"
        raise InputError(f"{name}: it has {count} {kind}. Save each picture as a file of its own.")


@contextmanager
def open_image(path: str | Path | BinaryIO, name: object = None) -> Iterator[Image.Image]:
    """``Image.open`` for one picture within our size limit. Any failure inside the block names the file."""
    name = name or path
    try:
        with Image.open(path) as image:
            _require_one_picture(image, name)
            yield image
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise InputError(
            f"{name}: more than the limit of {MAX_PIXELS // 10**6} megapixels; cut it into smaller files"
        ) from None
    except FileNotFoundError:
        raise InputError(f"{name}: no such file") from None
    except (EOFError, OSError, RuntimeError, SyntaxError, TypeError, ValueError) as error:
        if str(path).lower().endswith(_OTHER_PICTURES):
            raise InputError(f"{name}: we cannot read this kind of picture. Save it as PNG or JPEG.") from error
        raise InputError(f"{name}: {_unreadable_tiff(path) or f'damaged or not an image ({error})'}") from error


def is_deep(image: Image.Image) -> bool:
    if max(getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, [8])) > 8:
        return True
    # Pillow would clip 16-bit grey and drop the low byte of 16-bit colour.
    return image.mode.startswith(("I", "F")) or any(";16" in str(tile[3]) for tile in image.tile)  # type: ignore[attr-defined]


def _read_deep(image: Image.Image, path: str | Path | Encoded, upright: bool) -> np.ndarray:
    if cause := _unreadable_tiff(path):
        raise InputError(f"{path}: {cause}")
    if getattr(image, "tag_v2", {}).get(ExifTags.Base.PlanarConfiguration) == 2 and image.mode.startswith("RGB"):
        import tifffile

        planes = tifffile.imread(_rewound(path), key=0)  # OpenCV scrambles these.
        return np.ascontiguousarray(planes[2::-1].transpose(1, 2, 0))
    flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH | (0 if upright else cv2.IMREAD_IGNORE_ORIENTATION)
    pixels = cv2.imdecode(
        np.frombuffer(path.getvalue(), np.uint8) if isinstance(path, Encoded) else np.fromfile(path, np.uint8), flags
    )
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
    path: str | Path | Encoded, *, upright: bool = True, white_level: int | None = None, check_level: bool = False
) -> np.ndarray:
    """An (H, W, 3) BGR uint8 array. ``upright`` applies the EXIF orientation; ``white_level`` is for 16 bits."""
    with open_image(path) as image:
        if is_deep(image):
            pixels = _read_deep(image, path, upright)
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


def _plain_jpeg_header(path: str) -> Header | None:
    """The header of a whole, ordinary JPEG file without EXIF data, read several times as fast as by Pillow."""
    with suppress(OSError, struct.error), open(path, "rb", buffering=0) as file:
        start, at = file.read(_JPEG_HEADER_BYTES), 2
        file.seek(-2, os.SEEK_END)
        while start[:2] == b"\xff\xd8" and start[at : at + 2] != _JPEG_EXIF:
            marker, length, bits, height, width, bands = struct.unpack_from(">HHBHHB", start, at)
            if marker in _JPEG_FRAMES:
                is_plain = bits == 8 and bands in (1, 3) and 0 < width * height <= MAX_PIXELS
                return Header((width, height), 1, 0) if is_plain and file.read() == _END_MARKERS["JPEG"] else None
            if marker < 0xFFC4:
                break
            at += 2 + length
    return None


def read_header(path: str, decode: bool = False) -> Header:
    """Check one file. Unless ``decode``, only files without a proper end marker are decoded."""
    if not decode and (header := _plain_jpeg_header(path)):
        return header
    with open_image(path) as image:
        # The size tags of a TIFF are the stored ones; Pillow's `size` may already be turned.
        tags = getattr(image, "tag_v2", None)
        size = (tags[ExifTags.Base.ImageWidth], tags[ExifTags.Base.ImageLength]) if tags else image.size
        # For a PNG without EXIF in its header, `getexif` would decode the whole file.
        exif = image.getexif() if "exif" in image.info or tags else {}
        orientation = exif.get(ExifTags.Base.Orientation, 1)
        orientation = orientation if orientation in range(1, 9) else 1
        if is_deep(image):
            pixels = _read_deep(image, path, upright=False)
            return Header(size, orientation, int(pixels.max()) if pixels.dtype == np.uint16 else 0)
        marker = _END_MARKERS.get(image.format or "")
        if marker and not decode:
            with open(path, "rb") as file:
                file.seek(-len(marker), os.SEEK_END)
                decode = file.read() != marker
        if decode or not marker:
            image.load()
        return Header(size, orientation, 0)


def _attempt[Result](read: Callable[[Any], Result], path: Any) -> Result | InputError:
    try:
        return read(path)
    except InputError as error:
        return InputError(str(error))


def _map_on_processes[Result](function: Callable[[Any], Result], paths: Sequence[Any], processes: int) -> list[Result]:
    # Unlike multiprocessing's pool, this one notices a killed worker.
    pool = ProcessPoolExecutor(processes, multiprocessing.get_context("fork"), _set_up_worker)
    try:
        return list(pool.map(function, paths, chunksize=min(500, len(paths) // (4 * processes) + 1)))
    except BrokenProcessPool:
        raise InputError("A process that checked the files was killed. The memory may have run out.") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _set_up_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    gc.freeze()  # So that collecting, which the parent may have turned off, touches none of the parent's memory.
    gc.enable()


def read_all[Result](read: Callable[[Any], Result], paths: Sequence[Any]) -> list[Result]:
    """``read`` each path, on all cores. One error lists the files that failed."""
    attempt = functools.partial(_attempt, read)
    processes = min(cores(), 32, len(paths) // _FILES_PER_PROCESS)
    results = _map_on_processes(attempt, paths, processes) if processes > 1 else list(map(attempt, paths))
    if faults := [result for result in results if isinstance(result, InputError)]:
        raise InputError(f"{len(faults)} of {len(paths)} files cannot be used:\n  " + first_few(faults, 10, "\n  "))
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
        raise InputError(f"{len(wrong)} images differ in size from their labels:\n  " + first_few(wrong, 10, "\n  "))
    if stored and turned:
        raise InputError(
            f"{turned[0]} was labelled with its EXIF rotation applied, but {stored[0]} without. "
            "Save the images of one kind as they were labelled, without the orientation tag."
        )
    sizes = [header.size if stored else header.upright_size for header in headers]
    return ImageFacts(not stored, max((header.peak for header in headers), default=0), sizes)
