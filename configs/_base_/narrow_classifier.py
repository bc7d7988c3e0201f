# A narrow CycleMLP, sized for 64-pixel shapes and two CPU cores.
_base_ = "imagenet.py"

model = dict(
    backbone=dict(arch=dict(_delete_=True, depths=(1, 1, 2, 1), channels=(24, 48, 64, 96)), drop_path_rate=0.0),
    head=dict(in_channels=96),
    train_cfg=None,
)

resize = [dict(type="LoadImageFromFile"), dict(type="Resize", scale=(64, 64))]
shift = [dict(type="RandomCrop", crop_size=64, padding=6, padding_mode="edge"), dict(type="RandomFlip", prob=0.5)]
global_batch_size = 32
auto_scale_lr = dict(base_batch_size=32)
train_dataloader = dict(
    batch_size=32,
    num_workers=0,
    sampler=dict(type="DefaultSampler"),
    dataset=dict(pipeline=[*resize, *shift, dict(type="PackInputs")]),
)
val_dataloader = test_dataloader = dict(num_workers=0, dataset=dict(pipeline=[*resize, dict(type="PackInputs")]))

train_cfg = dict(max_epochs=20, val_interval=10)
optim_wrapper = dict(type="OptimWrapper", optimizer=dict(lr=2e-3), clip_grad=dict(max_norm=1.0))
param_scheduler = [
    dict(type="mmcyclemlp.engine.WarmupCosineLR", warmup=50, warmup_lr=1e-5, eta_min=1e-5, by_epoch=False)
]
default_hooks = dict(checkpoint=dict(max_keep_ckpts=1))

# Our commands fit the values above to the run. Whatever you set below, or in another file, stays as you set it.
recipe = dict(name="narrow classifier", max_epochs=20)
