"""When to fold a mixer's layers into one matrix for each image. ``docs/performance.md`` explains folding."""

from torch import Tensor

from .reference import Mixer

_PIXELS_PER_CHANNEL = 2  # Folding costs about as much as a product over 2C pixels saves.


def should_fold(x: Tensor, mixer: Mixer) -> bool:
    batch, height, width, channels = x.shape
    pixels_per_matrix = height * width * (min(batch, 1) if mixer.gate else batch)
    return pixels_per_matrix >= _PIXELS_PER_CHANNEL * channels
