"""The metadata of an exported model."""

from typing import Any

import numpy as np

from ..config.settings import lookup, preprocessor_of
from ..errors import InputError
from ..inference.files import category_ids
from ..inference.metadata import Metadata, Preprocessing
from ..inference.onnx_predictor import preparer_of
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
_MOST_RESCALING = 1.2
_SWAPS = ("bgr_to_rgb", "rgb_to_bgr", "to_rgb")


def _require_the_models_scale(settings: Preprocessing, shape: tuple[int, int]) -> None:
    """A model that sees its objects at twice or half their usual size finds few of them."""
    scaling = [step for step in settings.steps if step["type"] != "ResizeToMultiple"]  # That only rounds the size.
    usual = preparer_of(scaling, settings, "--shape")(np.zeros((*shape, 3), np.uint8))["img_shape"]
    if not 1 / _MOST_RESCALING <= max(shape) / max(usual) <= _MOST_RESCALING:
        raise InputError(
            f"--shape {shape[0]}x{shape[1]}: the model sees images of these proportions at {usual[0]}x{usual[1]}. "
            "Give about that shape or, if you mean to change the scale, a matching --img-size too."
        )


def _preprocessing(model: Any, backbone_only: bool, shape: tuple[int, int] | None) -> Preprocessing:
    settings, steps = preprocessor_of(model.cfg) or {}, [dict(step) for step in predictor_of(model).steps]
    if lookup(model.cfg, "model.test_cfg.mode") == "slide" and not backbone_only:
        steps.append(
            {"type": "SlidingWindow"} | {key: model.cfg.model.test_cfg[key] for key in ("crop_size", "stride")}
        )
    found = Preprocessing(
        channel_order="RGB" if any(map(settings.get, _SWAPS)) else "BGR",
        steps=steps,
        mean=settings.get("mean"),
        std=settings.get("std"),
        pad_to_multiple_of=settings.get("pad_size_divisor") or lookup(settings, "test_cfg.size_divisor") or 1,
        white_level_of_16_bit_images=model.cfg.get("image_white_level"),
        pad_value=settings.get("pad_value") or settings.get("pad_val") or 0,
    )
    if shape and model.task != "cls":
        if not backbone_only:
            _require_the_models_scale(found, shape)
        found.steps = [{"type": "FitInside", "height": shape[0], "width": shape[1]}]
    found.pad_to = shape
    return found


def metadata_of(model: Any, backbone_only: bool, shape: tuple[int, int] | None) -> Metadata:
    if backbone_only:
        return Metadata("backbone", _preprocessing(model, backbone_only, shape))
    known = model.dataset_meta
    dataset = {key: known[key] for key in _DATA_KEYS if known.get(key) is not None}
    metadata = Metadata(
        model.task, _preprocessing(model, backbone_only, shape), list(known["classes"]), dataset=dataset
    )
    if model.task == "seg" and model.out_channels == 1:
        metadata.mask_threshold = lookup(model.cfg, "model.decode_head.threshold")
    if model.task == "det":
        limits = model.cfg.model.test_cfg.get("rcnn", model.cfg.model.test_cfg)
        metadata.score_threshold, metadata.mask_threshold = limits.score_thr, limits.get("mask_thr_binary")
        metadata.display_threshold = known.get("display_threshold")
        metadata.category_ids = list(category_ids(model))
    return metadata
