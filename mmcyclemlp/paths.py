"""Where the shipped configs are."""

import difflib
import glob
import os
from pathlib import Path

from .errors import InputError

CONFIGS = (Path(__file__).parent / ".mim" / "configs").resolve()


def shipped_configs() -> dict[str, Path]:
    """Every runnable config, by its name: the file's name without ``.py``."""
    return {path.stem: path for path in sorted(CONFIGS.rglob("*.py")) if "_base_" not in path.parts}


def shipped_original(path: Path) -> Path | None:
    """The shipped file that ``path`` is, or is a copy of, as in a clone beside an installed package."""
    if not os.path.isfile(path):
        return None
    for original in CONFIGS.rglob(glob.escape(path.name)):
        # In a clone, users put their own configs among ours. Ours are in the metafile, where a folder has one.
        relative = original.relative_to(CONFIGS)
        metafile = CONFIGS / relative.parts[0] / "metafile.yml"
        listed = not metafile.is_file() or f"configs/{relative.as_posix()}" in metafile.read_text(encoding="utf-8")
        if listed and original.read_bytes() == path.read_bytes():
            return original
    return None


def config_path(name: str) -> str:
    """The path of a shipped config, from ``det/retinanet_cyclemlp_b2.py`` or ``retinanet_cyclemlp_b2``."""
    relative = name.removeprefix("mmcyclemlp::").removeprefix("configs/").removesuffix(".py")
    if (path := CONFIGS / f"{relative}.py").is_file():
        return str(path)
    configs = shipped_configs()
    if relative in configs:
        return str(configs[relative])
    close = difflib.get_close_matches(Path(relative).name, configs)
    hint = f" Did you mean {' or '.join(close)}?" if close else ""
    raise InputError(f"{name}: no such file, and no shipped config has that name.{hint}")
