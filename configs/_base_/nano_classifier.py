# Our recipe, not the paper's: a classifier from random weights, on a CPU.
_base_ = "imagenet.py"

model = dict(backbone=dict(arch="nano", drop_path_rate=0.0), head=dict(in_channels=128), train_cfg=None)

train_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="RandomResizedCrop", scale=112, crop_ratio_range=(0.35, 1.0), interpolation="area"),
    dict(type="RandomFlip", prob=0.5),
    dict(type="PackInputs"),
]
test_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="ResizeEdge", scale=128, interpolation="area"),
    dict(type="CenterCrop", crop_size=112),
    dict(type="PackInputs"),
]
global_batch_size = 32
auto_scale_lr = dict(base_batch_size=32)
train_dataloader = dict(
    batch_size=32,
    num_workers=4,
    sampler=dict(type="DefaultSampler"),
    dataset=dict(pipeline=train_pipeline),
)
val_dataloader = test_dataloader = dict(num_workers=2, dataset=dict(pipeline=test_pipeline))

train_cfg = dict(max_epochs=20, val_interval=4)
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
default_hooks = dict(checkpoint=dict(interval=4, max_keep_ckpts=1))

# Our commands fit the values above to the run. Whatever you set below, or in another file, stays as you set it.
recipe = dict(name="nano classifier", max_epochs=20, from_data=dict(epochs_on_100_images=80, sizes=(64, 112)))
