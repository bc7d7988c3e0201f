"""The effective receptive field (Luo et al., 2016) of a backbone's last map."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from ..errors import InputError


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
