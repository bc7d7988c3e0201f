"""A classifier's accuracy at other sizes, without fine-tuning (Figure 3)."""

from collections.abc import Sequence
from typing import Any

from tqdm import tqdm

from ..data.splits import DataOptions
from .accuracy import accuracy, centre_crop, validation_samples


def accuracy_by_size(model: Any, data: DataOptions, sizes: Sequence[int]) -> dict[int, float]:
    """Top-1 accuracy in percent at each test size."""
    samples = validation_samples(model, data)
    return {size: 100 * accuracy(model, samples, centre_crop(size)) for size in tqdm(sizes, disable=None)}
