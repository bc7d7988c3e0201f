"""What is exported for backbones, classifiers and segmenters, and how it is checked."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Graph(nn.Module):
    """A model as a function of the normalised (N, 3, H, W) images alone.

    ``forward`` returns the ``outputs``, and then the ``checked_outputs``, which only the self-check sees.
    """

    outputs: Sequence[str]
    checked_outputs: Sequence[str] = ()

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model: Any = model

    def difference(self, images: Tensor, found: Mapping[str, Tensor]) -> float:
        """How far the outputs ``found`` are from this model's in PyTorch, relative to their size."""
        return max(relative_difference(found[name], b) for name, b in zip(self.outputs, self(images), strict=True))


def relative_difference(found: Tensor, expected: Tensor) -> float:
    if found.shape != expected.shape:
        return torch.inf
    if not found.numel():
        return 0.0
    return float(((found - expected).abs().max() / expected.abs().max().clamp_min(1e-12)).nan_to_num(torch.inf))


class BackboneGraph(Graph):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.outputs = [f"features{index}" for index in model.out_indices]

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return self.model(images)


class ClassifierGraph(Graph):
    outputs = ("scores",)

    def forward(self, images: Tensor) -> tuple[Tensor]:
        return (self.model(images, mode="tensor").softmax(1),)


class CoarseSegmenterGraph(Graph):
    """Enlarging every class's scores would take a third of an int8 model's time."""

    outputs = ("coarse_logits",)

    def forward(self, images: Tensor) -> tuple[Tensor]:
        return (self.model(images, mode="tensor"),)


class SegmenterGraph(Graph):
    outputs = ("logits",)

    def forward(self, images: Tensor) -> tuple[Tensor]:
        logits = self.model(images, mode="tensor")
        return (F.interpolate(logits, images.shape[2:], mode="bilinear", align_corners=self.model.align_corners),)
