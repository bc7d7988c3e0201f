"""Where the shipped configs are, and the weights that are published for them."""

import difflib
from pathlib import Path

from .errors import InputError

CONFIGS = (Path(__file__).parent / ".mim" / "configs").resolve()


def absolute(source: str | Path) -> str:
    """An absolute path, or the URL that was given."""
    return str(source) if "://" in str(source) else str(Path(source).expanduser().absolute())


def shipped_configs() -> dict[str, Path]:
    """Every runnable config, by its name: the file's name without ``.py``."""
    return {path.stem: path for path in sorted(CONFIGS.rglob("*.py")) if "_base_" not in path.parts}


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


def published_weights() -> dict[str, str]:
    """The address of each classifier's published weights, by the name of its config."""
    import yaml

    models = yaml.safe_load((CONFIGS / "cls" / "metafile.yml").read_bytes())["Models"]
    return {model["Name"]: model["Weights"] for model in models if model.get("Weights")}
