# RetinaNet on a narrow CycleMLP, sized for 128-pixel shapes and two CPU cores.
_base_ = "retinanet.py"

model = dict(
    backbone=dict(arch=dict(_delete_=True, depths=(1, 1, 2, 1), channels=(24, 48, 64, 96))),
    neck=dict(in_channels=[48, 64, 96], out_channels=48, num_outs=3),
    bbox_head=dict(
        in_channels=48,
        feat_channels=48,
        stacked_convs=2,
        norm_cfg=dict(type="GN", num_groups=8),
        anchor_generator=dict(strides=[8, 16, 32], ratios=[1.0]),
    ),
)

train_pipeline = _base_.train_pipeline
train_pipeline[2].scale = (128, 128)
test_pipeline = _base_.test_pipeline
test_pipeline[1].scale = (128, 128)
global_batch_size = 8
auto_scale_lr = dict(base_batch_size=8)
train_dataloader = dict(batch_size=8, num_workers=0, dataset=dict(pipeline=train_pipeline))
val_dataloader = test_dataloader = dict(num_workers=0, dataset=dict(pipeline=test_pipeline))

train_cfg = dict(max_epochs=2, val_interval=1)
optim_wrapper = dict(optimizer=dict(lr=2e-3), clip_grad=dict(max_norm=1.0))
param_scheduler = [
    dict(type="mmcyclemlp.engine.WarmupCosineLR", warmup=50, warmup_lr=1e-5, eta_min=1e-5, by_epoch=False)
]
default_hooks = dict(logger=dict(interval=100), checkpoint=dict(max_keep_ckpts=1))

# Our commands fit the values above to the run. Whatever you set below, or in another file, stays as you set it.
recipe = dict(name="narrow RetinaNet", max_epochs=2)
