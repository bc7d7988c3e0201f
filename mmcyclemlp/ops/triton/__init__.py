"""The GPU back end. Importing this package does not import Triton."""

import importlib
from typing import Any

from ..composed.backend import ComposedBackend


def _load_kernels() -> Any:
    return importlib.import_module(".kernels", __name__)


BACKEND = ComposedBackend("triton", _load_kernels)
