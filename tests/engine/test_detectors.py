"""Geometry in mixed precision, crowded images, and large label maps."""

import copy
import json

import numpy as np
import pytest
import torch
from mmdet.models.task_modules import MaxIoUAssigner
from mmengine.structures import InstanceData
from torch.utils._python_dispatch import TorchDispatchMode

from mmcyclemlp import apis
from mmcyclemlp.analysis.benchmark.suites import random_labels
from mmcyclemlp.engine.coco_metric import CocoMetric


@pytest.mark.parametrize("family", ["retinanet", "mask_rcnn"])
def test_boxes_are_not_rounded_under_autocast(family, trained):
    model = apis.load_model(None, trained(family).checkpoint, "cpu")
    images, labels = torch.randn(1, 3, 64, 1280), random_labels("det", (1, 64, 1280), "cpu")
    labels[0].gt_instances.labels %= 3
    cropped = []
    for layer in model.roi_head.bbox_roi_extractor.roi_layers if family == "mask_rcnn" else []:
        layer.register_forward_pre_hook(lambda _, inputs: cropped.append(inputs[1][:, 1:]))
    with torch.autocast("cpu", torch.bfloat16):
        with torch.no_grad():
            boxes = [model(images, copy.deepcopy(labels), "predict")[0].pred_instances.bboxes]
        model.train()(images, labels, "loss")
    for found in boxes + [rois for rois in cropped if len(rois) > 20]:
        far = found[(found > 256) & (found < 1280)]  # bfloat16 has only even numbers there.
        assert len(far) > 5 and (far != far.bfloat16()).float().mean() > 0.9


class LargestTensor(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        out = func(*args, **(kwargs or {}))
        self.size = max(self.size, out.numel() if isinstance(out, torch.Tensor) else 0)
        return out


def random_boxes(count):
    return (torch.randint(1, 12, (count, 2, 2)) * 4.0).cumsum(1).flatten(1)  # On a grid, so that overlaps tie.


@pytest.mark.parametrize(
    "settings",
    [{}, {"match_low_quality": False}, {"gt_max_assign_all": False}, {"min_pos_iou": 0.6, "ignore_iof_thr": 0.5}],
)
def test_assigning_in_chunks_equals_the_stock_assigner(settings, monkeypatch):
    from mmcyclemlp.compat import detectors

    monkeypatch.setattr(detectors, "_OVERLAPS_AT_ONCE", 7 * 500)
    settings = {"pos_iou_thr": 0.5, "neg_iou_thr": 0.4, "iou_calculator": {"type": "mmdet.BboxOverlaps2D"}} | settings
    anchors = InstanceData(priors=random_boxes(500))
    objects = InstanceData(bboxes=random_boxes(60), labels=torch.randint(5, (60,)))
    arguments = (anchors, objects, InstanceData(bboxes=random_boxes(1)))
    found, expected = (
        kind(**settings).assign(*arguments) for kind in (detectors.ChunkedMaxIoUAssigner, MaxIoUAssigner)
    )
    for name in ("gt_inds", "max_overlaps", "labels"):
        assert torch.equal(getattr(found, name), getattr(expected, name))


def test_two_thousand_objects_are_assigned_in_bounded_memory(trained):
    assigner = apis.load_model(None, trained("retinanet").checkpoint).bbox_head.assigner
    objects = InstanceData(bboxes=random_boxes(2000), labels=torch.zeros(2000, dtype=torch.long))
    with LargestTensor() as largest:
        assigner.assign(InstanceData(priors=random_boxes(20_000)), objects)
    assert largest.size < 2000 * 20_000 / 2


@pytest.mark.parametrize("classwise", [False, True])
def test_perfect_detections_of_a_crowded_image_score_one(classwise, tmp_path):
    corners = [(x, y) for x in range(0, 200, 10) for y in range(0, 150, 10)]
    objects = [
        {"id": i, "image_id": 1, "category_id": 1, "bbox": [x, y, 8, 8], "area": 64, "iscrowd": 0}
        for i, (x, y) in enumerate(corners, 1)
    ]
    image = {"id": 1, "file_name": "a.jpg", "width": 200, "height": 150}
    content = {"info": {}, "images": [image], "annotations": objects, "categories": [{"id": 1, "name": "cell"}]}
    (tmp_path / "truth.json").write_text(json.dumps(content))
    metric = CocoMetric(str(tmp_path / "truth.json"), proposal_nums=(500, 1500, 5000), classwise=classwise)
    metric.dataset_meta = {"classes": ["cell"]}
    boxes = torch.tensor([[x, y, x + 8.0, y + 8] for x, y in corners])
    found = {"bboxes": boxes, "scores": torch.rand(300), "labels": torch.zeros(300, dtype=torch.long)}
    metric.process({}, [{"img_id": 1, "ori_shape": (150, 200), "pred_instances": found}])
    scores = metric.evaluate(1)
    assert scores["coco/bbox_mAP"] == scores["coco/bbox_mAP_50"] == 1


def test_a_segmenter_sees_a_large_image_whole_as_its_config_says(trained):
    model, seen = apis.load_model(None, trained("fpn").checkpoint, img_size=1408), []
    model.backbone.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].shape[2:]))
    apis.predict(model, np.zeros((1024, 1536, 3), np.uint8))
    assert seen == [(1408, 2112)]
