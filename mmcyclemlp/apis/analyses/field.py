"""The effective receptive field of a config's backbone."""

from collections.abc import Iterator

import cv2
import torch
from mmengine.device import get_device

from ...analysis import erf
from ...checkpoints import load_backbone
from ...data.images import list_images, read_image
from ...errors import InputError
from ..model import build_model, initialise
from ..settings import ConfigSource, configure


def _probe_images(folder: str | None, size: tuple[int, int], count: int) -> Iterator[torch.Tensor]:
    if folder is None:
        yield from torch.randn(count, 3, *size, generator=torch.Generator().manual_seed(0))
        return
    if not (paths := list_images(folder)):
        raise InputError(f"{folder}: no images there")
    for path in paths[:: max(1, len(paths) // count)][:count]:
        rgb = cv2.resize(read_image(path), size[::-1])[..., ::-1] / 255
        yield torch.from_numpy((rgb - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)).float().permute(2, 0, 1)


def receptive_field(
    config: ConfigSource, checkpoint: str | None, images: str | None, size: tuple[int, int], count: int
) -> torch.Tensor:
    """The field of a config's backbone. Without a checkpoint it has random weights; without images, noise."""
    cfg = configure(config)
    cfg.model.backbone.init_cfg = None
    torch.manual_seed(0)
    backbone = build_model(cfg).backbone
    if hasattr(backbone, "out_type"):
        backbone.out_type = "featmap"
    if checkpoint is None:
        initialise(backbone)
    else:
        load_backbone(backbone, checkpoint)
    backbone.to(get_device()).requires_grad_(False).eval()
    return erf.receptive_field(backbone, (image.to(get_device()) for image in _probe_images(images, size, count)))
