"""The effective receptive field (Luo et al., 2016) of a backbone's last map."""

from collections.abc import Iterable, Iterator

import cv2
import torch
from mmengine.device import get_device
from torch import Tensor, nn

from ..checkpoints import load_backbone
from ..config.files import ConfigSource
from ..config.overrides import configure
from ..data.images import list_images, read_image
from ..errors import InputError
from ..inference.model import build_model, initialise


def receptive_field(backbone: nn.Module, images: Iterable[Tensor]) -> Tensor:
    """How much each pixel moves the centre of the last map, averaged over (C, H, W) images. Its peak is 1."""
    total: Tensor | int = 0
    for image in images:
        image = image[None].clone().requires_grad_()
        features = backbone(image)[-1]
        if features.ndim != 4:
            raise InputError("The backbone returns no (N, C, H, W) map. Give it out_type='featmap'.")
        centre = features[0, :, features.shape[2] // 2, features.shape[3] // 2]
        # Without the ReLU, the channels of a LayerNorm's output would sum to a constant.
        total = total + torch.autograd.grad(centre.relu().sum(), image)[0][0].abs().sum(0)
    assert isinstance(total, Tensor)
    return (total / total.max()).cpu()


def area_shares(field: Tensor, masses: Iterable[float] = (0.5, 0.9, 0.99)) -> dict[str, float]:
    """The smallest share of the image that holds each share of the field's mass."""
    running = field.flatten().double().sort(descending=True).values.cumsum(0)
    return {f"{mass:.0%}": (int((running < mass * running[-1]).sum()) + 1) / len(running) for mass in masses}


def _probe_images(folder: str | None, size: tuple[int, int], count: int) -> Iterator[torch.Tensor]:
    if folder is None:
        yield from torch.randn(count, 3, *size, generator=torch.Generator().manual_seed(0))
        return
    if not (paths := list_images(folder)):
        raise InputError(f"{folder}: no images there")
    for path in paths[:: max(1, len(paths) // count)][:count]:
        rgb = cv2.resize(read_image(path), size[::-1])[..., ::-1] / 255
        yield torch.from_numpy((rgb - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)).float().permute(2, 0, 1)


def field_of_config(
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
    return receptive_field(backbone, (image.to(get_device()) for image in _probe_images(images, size, count)))
