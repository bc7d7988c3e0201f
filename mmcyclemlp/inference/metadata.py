"""What an exported file says of itself. Each field is a JSON text in the file's metadata; see docs/predict.md."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec

from ..errors import InputError

Positive = Annotated[int, msgspec.Meta(gt=0)]


class Preprocessing(msgspec.Struct):
    channel_order: Literal["RGB", "BGR"]
    steps: list[dict[str, Any]]
    mean: tuple[float, float, float] | None
    std: tuple[float, float, float] | None
    pad_to_multiple_of: Positive
    white_level_of_16_bit_images: Positive | None
    pad_to: tuple[Positive, Positive] | None = None
    pad_value: float = 0


class Metadata(msgspec.Struct, omit_defaults=True):
    task: Literal["cls", "det", "seg", "backbone"]
    preprocessing: Preprocessing
    classes: list[str] = []
    score_threshold: float | None = None
    display_threshold: float | None = None
    mask_threshold: float | None = None
    category_ids: list[int] = []
    dataset: dict[str, Any] | None = None

    def as_texts(self) -> dict[str, str]:
        return {key: json.dumps(value) for key, value in msgspec.to_builtins(self).items()}

    @classmethod
    def from_texts(cls, texts: Mapping[str, str], source: object) -> "Metadata":
        try:
            return msgspec.convert({key: json.loads(texts[key]) for key in cls.__struct_fields__ if key in texts}, cls)
        except ValueError as error:
            raise InputError(f"{source}: it lacks the metadata that `mmcyclemlp export` writes ({error})") from error
