"""The parameters and multiply-adds of a config."""

from collections.abc import Mapping
from typing import Any

from ...analysis import flops
from ..model import build_model
from ..settings import ConfigSource, configure, lookup, task_of

# The sizes that the sources of the paper's tables count at. Table 9 follows Swin's 512x2048.
_COUNTING_SIZES = {"cls": (224, 224), "det": (800, 1280), "seg": (512, 512), "UPerHead": (512, 2048)}


def count_flops(
    config: ConfigSource, size: tuple[int, int] | None = None, cfg_options: Mapping[str, Any] | None = None
) -> tuple[flops.Cost, tuple[int, int]]:
    """A config's cost, and the (height, width) that it was counted at."""
    cfg = configure(config, cfg_options)
    side = lookup(cfg, "model.backbone.img_size")
    usual = _COUNTING_SIZES.get(lookup(cfg, "model.decode_head.type")) or _COUNTING_SIZES[task_of(cfg)]
    size = size or ((side, side) if isinstance(side, int) and task_of(cfg) == "cls" else usual)
    return flops.measure(build_model(cfg), size), size
