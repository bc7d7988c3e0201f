"""Parameters and multiply-adds of a model, counted on the reference path so that no back end hides any."""

import copy
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import flop_registry

from ..compat.torch_internals import dispatch_mode_class
from ..config.files import ConfigSource
from ..config.overrides import configure
from ..config.settings import lookup, task_of
from ..inference.model import build_model
from ..ops import backend

# A two-stage detector's work depends on the image. The papers count it for this many regions.
_PROPOSALS, _DETECTIONS = 1000, 100


@dataclass(frozen=True)
class Cost:
    """Parameters and multiply-adds by part, and the calls of ops that are not products."""

    parameters: dict[str, int]
    multiply_adds: dict[str, int]
    uncounted: dict[str, int]


class _Counter(dispatch_mode_class()):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.part = ""
        self.multiply_adds: Counter[str] = Counter()
        self.uncounted: Counter[str] = Counter()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        out = func(*args, **(kwargs or {}))
        if formula := flop_registry.get(func.overloadpacket):
            self.multiply_adds[self.part] += formula(*args, **(kwargs or {}), out_val=out) // 2
        elif not func.is_view:
            self.uncounted[func.overloadpacket.__name__.strip("_")] += 1
        return out

    def run(self, part: str, module: Any, *args: Any) -> Any:
        self.part = part
        return module(*args)


def _run(model: Any, image: Tensor, counter: _Counter) -> None:
    features = counter.run("backbone", model.backbone, image)
    if getattr(model, "neck", None) is not None:
        features = counter.run("neck", model.neck, features)
    for name in ("head", "bbox_head", "rpn_head", "decode_head"):
        if getattr(model, name, None) is not None:
            counter.run(name, getattr(model, name), features)
    for kind, regions in (("bbox", _PROPOSALS), ("mask", _DETECTIONS)):
        heads = getattr(getattr(model, "roi_head", None), f"{kind}_head", None)
        extractors = getattr(getattr(model, "roi_head", None), f"{kind}_roi_extractor", None)
        extractor: Any = extractors[0] if isinstance(extractors, nn.ModuleList) else extractors
        for head in heads if isinstance(heads, nn.ModuleList) else [heads] * (heads is not None):
            crops = image.new_empty(regions, extractor.out_channels, *extractor.roi_layers[0].output_size)
            counter.run("roi_head", head, crops)
            counter.uncounted["roi_align"] += 1


def measure(model: nn.Module, size: tuple[int, int]) -> Cost:
    """The cost of inference on one image of ``size``, for a classifier, a detector or a segmenter."""
    parameters = {name: sum(p.numel() for p in part.parameters()) for name, part in model.named_children()}
    shapes_only = copy.deepcopy(model).to("meta").eval()
    channels = next((layer.in_channels for layer in model.modules() if isinstance(layer, nn.Conv2d)), 3)
    channels = getattr(model.backbone, "in_channels", channels)
    with torch.no_grad(), backend("reference"), sdpa_kernel(SDPBackend.MATH), _Counter() as counter:
        _run(shapes_only, torch.empty(1, channels, *size, device="meta"), counter)
    return Cost(
        {name: count for name, count in parameters.items() if count},
        dict(counter.multiply_adds),
        dict(counter.uncounted),
    )


# The sizes that the sources of the paper's tables count at. Table 9 follows Swin's 512x2048.
_COUNTING_SIZES = {"cls": (224, 224), "det": (800, 1280), "seg": (512, 512), "UPerHead": (512, 2048)}


def count_flops(
    config: ConfigSource, size: tuple[int, int] | None = None, cfg_options: Mapping[str, Any] | None = None
) -> tuple[Cost, tuple[int, int]]:
    """A config's cost, and the (height, width) that it was counted at."""
    cfg = configure(config, cfg_options)
    side = lookup(cfg, "model.backbone.img_size")
    usual = _COUNTING_SIZES.get(lookup(cfg, "model.decode_head.type")) or _COUNTING_SIZES[task_of(cfg)]
    size = size or ((side, side) if isinstance(side, int) and task_of(cfg) == "cls" else usual)
    return measure(build_model(cfg), size), size
