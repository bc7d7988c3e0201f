# Our recipe, not the paper's: Semantic FPN from random weights, on a CPU.
_base_ = "semantic_fpn.py"

model = dict(
    data_preprocessor=dict(size=(256, 256)),
    backbone=dict(arch="nano"),
    neck=dict(in_channels=[32, 48, 64, 128], out_channels=32),
    decode_head=dict(in_channels=[32] * 4, channels=32),
)

train_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="LoadAnnotations"),
    dict(type="RandomResize", scale=(1024, 256), ratio_range=(0.75, 1.5), keep_ratio=True),
    dict(type="RandomCrop", crop_size=(256, 256)),
    dict(type="RandomFlip", prob=0.5),
    dict(type="PhotoMetricDistortion", hue_delta=5),
    dict(type="PackSegInputs"),
]
test_pipeline = _base_.test_pipeline
test_pipeline[1].scale = (1024, 256)
global_batch_size = 8
auto_scale_lr = dict(base_batch_size=8)
train_dataloader = dict(batch_size=8, dataset=dict(pipeline=train_pipeline))
val_dataloader = test_dataloader = dict(dataset=dict(pipeline=test_pipeline))

train_cfg = dict(max_iters=5000, val_interval=1000)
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
default_hooks = dict(checkpoint=dict(interval=1000, max_keep_ckpts=1))

# Our commands fit the values above to the run. Whatever you set below, or in another file, stays as you set it.
recipe = dict(name="nano Semantic FPN", max_iters=5000, from_data=dict(epochs_on_100_images=40, sizes=(128, 320)))
