_base_ = ["mmdet::_base_/models/mask-rcnn_r50_fpn.py", "mmdet::_base_/datasets/coco_instance.py", "coco_schedule.py"]

model = dict(
    backbone=dict(_delete_=True, type="mmcyclemlp.CycleMLP", arch="b2", out_indices=(0, 1, 2, 3)),
    neck=dict(in_channels=[64, 128, 320, 512]),
)

# The paper tests with a short side of 800 and no limit on the long one. The metric reads the masks itself.
test_pipeline = _base_.test_pipeline
test_pipeline[1].scale = (100_000, 800)
test_pipeline[2].with_mask = False
val_dataloader = test_dataloader = dict(dataset=dict(pipeline=test_pipeline))
val_evaluator = test_evaluator = dict(type="mmcyclemlp.engine.coco_metric.CocoMetric")

# Our commands fit the values above to the run. Whatever you set below, or in another file, stays as you set it.
recipe = dict(name="Mask R-CNN 1x")
