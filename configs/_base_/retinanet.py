_base_ = ["mmdet::_base_/models/retinanet_r50_fpn.py", "mmdet::_base_/datasets/coco_detection.py", "coco_schedule.py"]

model = dict(
    # RetinaNet does not read the stride-4 map, and DDP would refuse its unused norm.
    backbone=dict(_delete_=True, type="mmcyclemlp.CycleMLP", arch="b2", out_indices=(1, 2, 3)),
    neck=dict(in_channels=[128, 320, 512], start_level=0),
)

# The paper tests with a short side of 800 and no limit on the long one.
test_pipeline = _base_.test_pipeline
test_pipeline[1].scale = (100_000, 800)
val_dataloader = test_dataloader = dict(dataset=dict(pipeline=test_pipeline))
val_evaluator = test_evaluator = dict(type="mmcyclemlp.engine.coco_metric.CocoMetric")

tta_model = dict(type="DetTTAModel", tta_cfg=dict(nms=dict(type="nms", iou_threshold=0.5), max_per_img=100))
tta_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(
        type="TestTimeAug",
        transforms=[
            [dict(type="Resize", scale=(100_000, side), keep_ratio=True) for side in (800, 400, 1200)],
            [dict(type="RandomFlip", prob=flip) for flip in (0.0, 1.0)],
            [dict(type="PackDetInputs")],
        ],
    ),
]

# Our commands fit the values above to the run. Whatever you set below, or in another file, stays as you set it.
recipe = dict(name="RetinaNet 1x")
