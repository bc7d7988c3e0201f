"""COCO metrics on a compiled evaluator."""

from typing import Any

import hotcoco
import msgspec
import numpy as np
from mmdet.evaluation import CocoMetric as StockCocoMetric
from mmengine.logging import print_log

from ..data.detection.coco import CocoFile
from ..data.files import read_json

_ITEMS = ("mAP", "mAP_50", "mAP_75", "mAP_s", "mAP_m", "mAP_l")


def _summary(precision: np.ndarray) -> list[float]:
    """``_ITEMS`` from (IoU, recall, class, area, detections) precisions, at mmdet's detection limits."""
    parts = [precision[..., 0, 0], precision[0, ..., 0, -1], precision[5, ..., 0, -1]]
    parts += [precision[..., area, -1] for area in (1, 2, 3)]
    return [float(part[part > -1].mean()) if (part > -1).any() else -1.0 for part in parts]


def _ground_truth(path: str) -> Any:
    """Only the fields that scoring reads. Under stock scripts this is the user's own file, and hotcoco is strict."""
    file = read_json(path, CocoFile)
    images = [{"id": p.id, "file_name": p.file_name, "width": p.width, "height": p.height} for p in file.images]
    annotations = [
        {name: getattr(found, name) for name in ("id", "image_id", "category_id", "bbox", "area")}
        | {"iscrowd": int(bool(found.iscrowd))}
        | ({"segmentation": mask} if (mask := msgspec.json.decode(found.segmentation)) else {})
        for found in file.annotations
    ]
    categories = [{"id": category.id, "name": str(category.name)} for category in file.categories]
    return hotcoco.COCO({"images": images, "annotations": annotations, "categories": categories})


class CocoMetric(StockCocoMetric):
    """mmdet's numbers from hotcoco. No detections score 0, where mmdet would log the previous score again.

    Options that change what is reported, such as ``classwise``, run on mmdet's own evaluator. mAP counts the first of
    ``proposal_nums`` detections in each image, where pycocotools knows only 100.
    """

    def __init__(self, ann_file: str | None = None, **kwargs: Any) -> None:
        others = kwargs.keys() - {"metric", "outfile_prefix", "prefix", "collect_device", "proposal_nums"}
        is_known = ann_file is not None and set(np.atleast_1d(kwargs.get("metric", "bbox"))) <= {"bbox", "segm"}
        self._is_fast = is_known and not any(kwargs[name] for name in others)
        super().__init__(None if self._is_fast else ann_file, **kwargs)
        has_own_cap = is_known and self.proposal_nums[0] != 100 and not (self.format_only or kwargs.get("iou_thrs"))
        self._truth: Any = _ground_truth(str(ann_file)) if self._is_fast or has_own_cap else None
        if self._is_fast:
            self._coco_api = self._truth  # mmdet then expects no ground truth in the samples.

    def compute_metrics(self, results: list) -> dict[str, float]:
        predictions = [prediction for _, prediction in results]
        if not self.format_only and not any(len(prediction["labels"]) for prediction in predictions):
            print_log("The model detected nothing in any image", "current")
            return {f"{metric}_{item}": 0.0 for metric in self.metrics for item in self.metric_items or _ITEMS}
        scores: dict[str, float] = {} if self._is_fast else super().compute_metrics(results)
        if self._truth is None:
            return scores
        classes = set(self.dataset_meta["classes"])
        # In the file's order, which is how mmdet's data set numbers the labels.
        self.cat_ids = [category["id"] for category in self._truth.dataset["categories"] if category["name"] in classes]
        if self.outfile_prefix and self._is_fast:
            self.results2json(predictions, self.outfile_prefix)
        for metric in self.metrics:
            evaluation: Any = hotcoco.COCOeval(
                self._truth, self._truth.load_res(self._records(predictions, metric)), metric
            )
            evaluation.params.cat_ids = self.cat_ids
            evaluation.params.img_ids = [prediction["img_id"] for prediction in predictions]
            evaluation.params.max_dets = self.proposal_nums
            evaluation.evaluate()
            evaluation.accumulate()
            values = _summary(np.asarray(evaluation.eval["precision"]))
            scores |= {f"{metric}_{item}": round(value, 3) for item, value in zip(_ITEMS, values, strict=True)}
        return scores

    def _records(self, predictions: list[dict[str, Any]], metric: str) -> list[dict[str, Any]]:
        records = []
        for found in predictions:
            if metric == "bbox":
                shapes = [{"bbox": self.xyxy2xywh(box)} for box in found["bboxes"]]
            else:
                shapes = [{"segmentation": mask} for mask in found["masks"]]
            scores = found.get("mask_scores", found["scores"]) if metric == "segm" else found["scores"]
            records += [
                {"image_id": found["img_id"], "category_id": self.cat_ids[label], "score": score, **shape}
                for label, score, shape in zip(found["labels"].tolist(), scores.tolist(), shapes, strict=True)
            ]
        return records
