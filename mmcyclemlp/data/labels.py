"""One form for what is known of an image, be it ground truth or a prediction, for all three tasks."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..errors import InputError

IGNORED = 255
TOP_K = 5


@dataclass
class Labels:
    """The classes in an image. Fields that the task does not have are ``None``.

    Attributes:
        classes: The model's class names.
        labels: (K,) class indices: of the objects, or of the best guesses of a classifier, best first.
        scores: (K,) their scores.
        boxes: (K, 4) corners x1, y1, x2, y2, in the image's pixels.
        masks: K object masks in COCO's run-length form; ``pycocotools.mask.decode`` expands one.
        label_map: (H, W) class indices.
    """

    classes: Sequence[str] = field(repr=False)
    labels: np.ndarray | None = None
    scores: np.ndarray | None = None
    boxes: np.ndarray | None = None
    masks: list[dict[str, Any]] | None = field(default=None, repr=False)
    label_map: np.ndarray | None = None

    @property
    def names(self) -> list[str]:
        """The class name for each of ``labels``."""
        return [] if self.labels is None else [self.classes[label] for label in self.labels]

    @classmethod
    def from_prediction(cls, sample: dict[str, Any], classes: Sequence[str]) -> "Labels":
        """From the ``to_dict()`` of a data sample of mmdet, mmseg or mmpretrain."""
        if "pred_sem_seg" in sample:
            label_map = sample["pred_sem_seg"]["data"]
            label_map = label_map.reshape(label_map.shape[-2:]).cpu().numpy()
            return cls(classes, label_map=label_map.astype(np.uint8 if len(classes) <= 256 else np.uint16))
        if "pred_instances" in sample:
            found = sample["pred_instances"]
            scores, boxes = (found[name].float().cpu().numpy() for name in ("scores", "bboxes"))
            return cls(classes, found["labels"].long().cpu().numpy(), scores, boxes, _run_lengths(found.get("masks")))
        if "pred_score" not in sample:
            raise InputError("This model gives only a panoptic map, which we cannot write. Use mmdet's DetInferencer.")
        scores, labels = sample["pred_score"].float().topk(min(TOP_K, len(classes)))
        return cls(classes, labels.cpu().numpy(), scores.cpu().numpy())


def _run_lengths(masks: Any) -> list[dict[str, Any]] | None:
    from pycocotools.mask import encode

    if masks is None:
        return None
    coded = masks if isinstance(masks, list) else [encode(np.asfortranarray(mask.cpu().numpy())) for mask in masks]
    return [{**m, "counts": m["counts"].decode() if isinstance(m["counts"], bytes) else m["counts"]} for m in coded]
