# Our recipe, not the paper's: RetinaNet from random weights, on a CPU.
_base_ = "retinanet.py"

model = dict(
    # A model that always saw the same strip of padding would rely on it, and fail on images of other proportions.
    data_preprocessor=dict(pad_size_divisor=1),
    backbone=dict(arch="nano"),
    neck=dict(in_channels=[48, 64, 128], out_channels=48, num_outs=3),
    bbox_head=dict(
        in_channels=48,
        feat_channels=48,
        stacked_convs=2,
        norm_cfg=dict(type="GN", num_groups=8),
        anchor_generator=dict(_delete_=True, type="AnchorGenerator", scales=[4], ratios=[1.0], strides=[8, 16, 32]),
        bbox_coder=dict(target_stds=[0.125, 0.125, 0.25, 0.25]),
        reg_decoded_bbox=True,
        loss_cls=dict(alpha=0.5, loss_weight=2.0),
        loss_bbox=dict(type="GIoULoss", loss_weight=4.0),
    ),
    train_cfg=dict(assigner=dict(_delete_=True, type="mmcyclemlp.engine.assigner.BestAnchorsAssigner", count=5)),
    test_cfg=dict(nms=dict(iou_threshold=0.6)),
)

train_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="LoadAnnotations"),
    dict(type="Resize", scale=(320, 320), keep_ratio=True),
    dict(type="RandomAffine", max_rotate_degree=0, max_shear_degree=0, scaling_ratio_range=(0.85, 1.15)),
    dict(type="YOLOXHSVRandomAug"),
    dict(type="RandomFlip", prob=0.5),
    dict(type="PackDetInputs"),
]
test_pipeline = _base_.test_pipeline
test_pipeline[1].scale = (320, 320)
global_batch_size = 8
auto_scale_lr = dict(base_batch_size=8)
train_dataloader = dict(batch_size=8, num_workers=4, dataset=dict(pipeline=train_pipeline))
val_dataloader = test_dataloader = dict(num_workers=2, dataset=dict(pipeline=test_pipeline))

train_cfg = dict(max_epochs=25, val_interval=5)
optim_wrapper = dict(
    type="OptimWrapper",
    constructor="mmcyclemlp.engine.GroupedConstructor",
    optimizer=dict(_delete_=True, type="mmcyclemlp.engine.muon.Muon", lr=1.2e-2, weight_decay=0.05),
    paramwise_cfg=dict(flat_decay_mult=0.0),
    clip_grad=dict(max_norm=1.0),
)
param_scheduler = [
    dict(type="mmcyclemlp.engine.WarmupCosineLR", warmup=50, warmup_lr=1e-5, eta_min=1e-5, by_epoch=False)
]
default_hooks = dict(checkpoint=dict(interval=5, max_keep_ckpts=1))

# Our commands fit the values above to the run. Whatever you set below, or in another file, stays as you set it.
recipe = dict(
    name="nano RetinaNet",
    max_epochs=25,
    from_data=dict(epochs_on_100_images=44, sizes=(256, 768), object_side=20),
)
