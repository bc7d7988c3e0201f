"""Fit a detector's caps on detections, and its metric's, to the most crowded image."""

import math

from ..compat.config import Config, dicts_in
from ..config.origins import fitted, is_yours, origin_of, written_by
from ..config.settings import lookup, task_of
from ..config.table import Setting, setting
from ..data.splits import DataSet

_COCOS_CAP = 100
_HEADROOM = 1.5  # Detections for each object.
_PROPOSALS_PER_DETECTION, _CANDIDATES_PER_DETECTION = 2, 5


def _raise_to(part: dict | None, key: str, least: int) -> None:
    if part and 0 < part.get(key, 0) < least and not is_yours(part, key):
        part[key] = least


def fit_detection_caps(config: Config, data: DataSet | None, most_in_run: int = 0) -> list[Setting]:
    """Raise the caps that the user left alone. Data with at most 100 objects an image keeps COCO's protocol.

    A test reads no training split, so ``most_in_run`` gives the count that the run's caps were fitted to.
    """
    limits = lookup(config, "model.test_cfg")
    final = limits and limits.get("rcnn", limits)
    if task_of(config) != "det" or not isinstance(final, dict) or "max_per_img" not in final:
        return []
    most = max(split.most_objects for split in data.splits.values()) if data else 0
    most = max(most, most_in_run)
    needed = _COCOS_CAP * math.ceil(_HEADROOM * most / _COCOS_CAP) if most > _COCOS_CAP else 0
    with written_by(fitted(f"an image has {most} objects")):
        _raise_to(final, "max_per_img", needed)
        if not needed:
            return [] if final["max_per_img"] == _COCOS_CAP else [_row(final)]
        cap = final["max_per_img"]
        _raise_to(lookup(config, "tta_model.tta_cfg"), "max_per_img", cap)
        _raise_to(final, "nms_pre", _CANDIDATES_PER_DETECTION * cap)
        for proposals in (limits.get("rpn"), lookup(config, "model.train_cfg.rpn_proposal")):
            _raise_to(proposals, "max_per_img", _PROPOSALS_PER_DETECTION * cap)
            _raise_to(proposals, "nms_pre", _CANDIDATES_PER_DETECTION * cap)
        for metric in dicts_in([config.get("val_evaluator"), config.get("test_evaluator")]):
            if str(metric.get("type")).endswith("CocoMetric") and not is_yours(metric, "proposal_nums"):
                # pycocotools' mAP is tied to 100 detections, so this takes our metric.
                counts = tuple(max(cap, needed) * factor for factor in (1, 3, 10))
                metric.update(type="mmcyclemlp.engine.coco_metric.CocoMetric", proposal_nums=counts)
    return [_row(final)]


def _row(limits: dict) -> Setting:
    return setting("detections", f"at most {limits['max_per_img']} an image", [origin_of(limits, "max_per_img")])
