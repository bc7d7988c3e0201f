"""Import a task's library without its chatter."""

import contextlib
import importlib
import io

from mmengine.logging import MMLogger


def import_datasets(scope: str) -> None:
    """The ``onedl-*`` releases print "Could not import OneDL" about an optional package, as if it were a fault."""
    MMLogger.get_current_instance()  # A logger made inside the block would keep writing to its buffer.
    with contextlib.redirect_stdout(io.StringIO()):
        importlib.import_module(f"{scope}.datasets")
