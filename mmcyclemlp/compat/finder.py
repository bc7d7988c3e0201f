"""Provide ``mmcv._ext`` when mmcv was installed without its compiled ops.

mmdet cannot even be imported without that module, and mmcv does not compile against recent torch.
The finder comes last, so a real ``_ext`` wins, and one that fails to load raises its own error.
``mmcyclemlp.pth`` adds the same finder at start-up, for scripts that import mmdet before us.
"""

import importlib.util
import pkgutil
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path

PROVIDER = Path(__file__).parent / "mmcv_ops" / "extension.py"


class OpsFinder:
    @staticmethod
    def find_spec(name: str, *_: object) -> ModuleSpec | None:
        return importlib.util.spec_from_file_location(name, PROVIDER) if name == "mmcv._ext" else None


def mmcv_has_own_ops() -> bool:
    """Whether mmcv was compiled, so that the provider is not used."""
    spec = importlib.util.find_spec("mmcv._ext")
    return spec is not None and spec.origin != str(PROVIDER)


def install_ops_finder() -> None:
    if OpsFinder not in sys.meta_path:
        sys.meta_path.append(OpsFinder)
    # The original mmengine looks for the ops with this function, which Python 3.14 removed.
    vars(pkgutil).setdefault("find_loader", lambda name: getattr(importlib.util.find_spec(name), "loader", None))
