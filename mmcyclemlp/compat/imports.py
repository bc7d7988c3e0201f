"""Import and use a task's library without its chatter."""

import contextlib
import importlib
import io
from collections.abc import Iterator
from typing import Any
from unittest import mock

from mmengine.logging import MMLogger

_COCO_CHATTER = (
    "loading annotations",
    "Loading and preparing",
    "Done (t=",
    "DONE (t=",
    "creating index",
    "index created",
)


def import_datasets(scope: str) -> None:
    """The ``onedl-*`` releases print "Could not import OneDL" about an optional package, as if it were a fault."""
    MMLogger.get_current_instance()  # A logger made inside the block would keep writing to its buffer.
    with contextlib.redirect_stdout(io.StringIO()):
        importlib.import_module(f"{scope}.datasets")


def _print_unless_chatter(*parts: Any, **options: Any) -> None:
    if not (parts and str(parts[0]).startswith(_COCO_CHATTER)):
        print(*parts, **options)


@contextlib.contextmanager
def quiet_coco_loading() -> Iterator[None]:
    """pycocotools prints four lines for each file that it reads. Redirecting all output would lose a user's own."""
    with mock.patch("pycocotools.coco.print", _print_unless_chatter, create=True):
        yield
