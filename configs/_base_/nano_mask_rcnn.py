# Our recipe, not the paper's: Mask R-CNN from random weights, on a CPU.
_base_ = "mask_rcnn.py"

norm = dict(type="GN", num_groups=8)
model = dict(
    backbone=dict(arch="nano"),
    neck=dict(in_channels=[32, 48, 64, 128], out_channels=32, num_outs=4, norm_cfg=norm),
    rpn_head=dict(
        in_channels=32,
        feat_channels=32,
        anchor_generator=dict(scales=[8], ratios=[1.0], strides=[4, 8, 16, 32]),
    ),
    roi_head=dict(
        bbox_roi_extractor=dict(out_channels=32, finest_scale=28),
        bbox_head=dict(in_channels=32, fc_out_channels=128, reg_class_agnostic=True),
        mask_roi_extractor=dict(out_channels=32, finest_scale=28),
        mask_head=dict(in_channels=32, conv_out_channels=32, num_convs=2, norm_cfg=norm),
    ),
    train_cfg=dict(
        rpn=dict(assigner=dict(_delete_=True, type="mmcyclemlp.engine.assigner.BestAnchorsAssigner", count=9)),
        rpn_proposal=dict(nms_pre=200, max_per_img=200),
        rcnn=dict(sampler=dict(num=64)),
    ),
    test_cfg=dict(rpn=dict(nms_pre=300, max_per_img=200)),
)

train_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="LoadAnnotations", with_mask=True),
    dict(type="RandomResize", scale=(320, 320), ratio_range=(0.75, 1.15), keep_ratio=True),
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
    name="nano Mask R-CNN",
    max_epochs=25,
    from_data=dict(epochs_on_100_images=36, sizes=(256, 768), object_side=20),
)
