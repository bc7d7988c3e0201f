"""Read a checkpoint from a path or a URL without running code from it."""

import argparse
import hashlib
import http.client
import pickle
import re
import shutil
import urllib.request
import warnings
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

import numpy as np
import torch
from filelock import FileLock
from mmengine.logging import HistoryBuffer, print_log
from tqdm import tqdm

from ..errors import InputError
from ..system import replacing
from .write import FORMAT_KEY, FORMAT_VERSION

_TIMEOUT_SECONDS = 15


def _history_statistic(owner: object, name: str) -> Any:
    """Stands in for ``getattr``, which mmengine's log buffers pickle and which could reach anything."""
    if owner is not HistoryBuffer or name not in ("min", "max", "current", "mean"):
        raise pickle.UnpicklingError("Unsupported global: GLOBAL builtins.getattr")
    return getattr(HistoryBuffer, name)


def _allowed() -> list[Any]:
    """The plain data that the authors' training scripts and mmengine save beside the weights."""
    makers = {"_reconstruct": np.zeros(1).__reduce__()[0], "scalar": np.float64().__reduce__()[0]}
    return [
        argparse.Namespace,
        HistoryBuffer,
        (_history_statistic, "builtins.getattr"),
        np.ndarray,
        np.dtype,
        *{type(np.dtype(code)) for code in "?bBhHiIlLqQefdU"},
        *((maker, f"numpy.{core}.multiarray.{name}") for name, maker in makers.items() for core in ("core", "_core")),
    ]


def _download(url: str, path: Path) -> None:
    print_log(f"Downloading {url} to {path}", "current")
    try:
        with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response, replacing(path) as partial:
            # torch.hub's download has no time limit, and keeps a truncated file or a proxy's page.
            with partial.open("wb") as file, tqdm.wrapattr(file, "write", total=response.length, disable=None) as shown:
                shutil.copyfileobj(response, shown)
            if response.length:
                raise http.client.HTTPException(f"the last {response.length} bytes did not arrive")
            # A proxy's login page must not stay in the cache as weights.
            if response.headers.get_content_type() == "text/html":
                raise http.client.HTTPException("the server sent a web page")
    except (OSError, InputError, http.client.HTTPException) as error:
        raise InputError(
            f"{url}: cannot download it ({error}). Fetch it on another machine and give its path instead "
            "(for the starting weights: --pretrained FILE, or --pretrained none for random ones)."
        ) from error


def local_file(source: str | Path, folder: str | Path | None = None) -> Path:
    """The path of ``source``. A URL is downloaded once, into ``folder`` or torch's hub folder."""
    source = str(source)
    if not source.startswith(("http://", "https://")):
        if not (path := Path(source).expanduser()).is_file():
            raise InputError(f"{source}: no such checkpoint file")
        return path
    name = f"{hashlib.sha256(source.encode()).hexdigest()[:8]}-{Path(urlparse(source).path).name}"
    path = Path(folder or Path(torch.hub.get_dir(), "checkpoints"), name)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{path}.lock"):
            if not path.exists():
                _download(source, path)
    return path


def read_checkpoint(source: str | Path) -> dict[str, Any]:
    """The contents of a checkpoint, on the CPU. There is no fallback to unrestricted unpickling."""
    path = local_file(source)
    name = str(source) if Path(source).expanduser() == path else f"{source} (cached as {path})"
    # Other libraries add to torch's process-wide allow-list; ours must be the only one in force.
    others = torch.serialization.get_safe_globals()
    torch.serialization.clear_safe_globals()
    try:
        with torch.serialization.safe_globals(_allowed()), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Detected pickle protocol")
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # A damaged pickle can raise nearly anything.
        if found := re.search(r"GLOBAL (\S+)", str(error)):
            raise InputError(
                f"{name}: it holds a Python object ({found[1]}), and reading that could run code. "
                "If you trust the file, save its state dict alone with torch.save."
            ) from error
        raise InputError(f"{name}: truncated, damaged or not a PyTorch checkpoint ({type(error).__name__})") from error
    finally:
        torch.serialization.add_safe_globals(others)
    if not isinstance(checkpoint, dict):
        raise InputError(f"{name}: it holds a {type(checkpoint).__name__}, not a dict of weights")
    meta = checkpoint.get("meta")
    if isinstance(meta, dict) and meta.get(FORMAT_KEY, FORMAT_VERSION) > FORMAT_VERSION:
        raise InputError(f"{name}: it has format {meta[FORMAT_KEY]}, from a newer mmcyclemlp. Upgrade to read it.")
    return checkpoint
