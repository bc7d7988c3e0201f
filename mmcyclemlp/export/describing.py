"""The metadata of an exported model."""

from typing import Any

from ..config.settings import lookup, preprocessor_of
from ..inference.files import category_ids
from ..inference.metadata import Metadata, Preprocessing
from ..inference.predictor import predictor_of

# What ``test`` needs to read labels as the run did, and to leave out its training images.
_DATA_KEYS = (
    "mask_values",
    "ignored_values",
    "reduce_zero_label",
    "polygon_names",
    "held_out",
    "held_out_from",
    "most_objects",
)
_SWAPS = ("bgr_to_rgb", "rgb_to_bgr", "to_rgb")


def _preprocessing(model: Any, shape: tuple[int, int] | None) -> Preprocessing:
    settings, steps = preprocessor_of(model.cfg) or {}, [dict(step) for step in predictor_of(model).steps]
    if shape and model.task != "cls":
        steps = [{"type": "FitInside", "height": shape[0], "width": shape[1]}]
    return Preprocessing(
        channel_order="RGB" if any(map(settings.get, _SWAPS)) else "BGR",
        steps=steps,
        mean=settings.get("mean"),
        std=settings.get("std"),
        pad_to_multiple_of=settings.get("pad_size_divisor") or lookup(settings, "test_cfg.size_divisor") or 1,
        white_level_of_16_bit_images=model.cfg.get("image_white_level"),
        pad_to=shape,
        pad_value=settings.get("pad_value") or settings.get("pad_val") or 0,
    )


def metadata_of(model: Any, backbone_only: bool, shape: tuple[int, int] | None) -> Metadata:
    if backbone_only:
        return Metadata("backbone", _preprocessing(model, shape))
    known = model.dataset_meta
    dataset = {key: known[key] for key in _DATA_KEYS if known.get(key) is not None}
    metadata = Metadata(model.task, _preprocessing(model, shape), list(known["classes"]), dataset=dataset)
    if model.task == "det":
        limits = model.cfg.model.test_cfg.get("rcnn", model.cfg.model.test_cfg)
        metadata.score_threshold, metadata.mask_threshold = limits.score_thr, limits.get("mask_thr_binary")
        metadata.display_threshold = known.get("display_threshold")
        metadata.category_ids = list(category_ids(model))
    return metadata
