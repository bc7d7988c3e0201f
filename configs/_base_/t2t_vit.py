# T2T-ViT's ImageNet-1K recipe (Table 1 of its appendix), with the values for T2T-ViT-14.
_base_ = "imagenet.py"

model = dict(backbone=dict(type="mmcyclemlp.T2TViT", arch="14"), neck=None, head=dict(in_channels=384))

train_pipeline = _base_.train_pipeline
train_pipeline[1] = dict(
    type="RandomChoice",
    transforms=[[{**train_pipeline[1], "interpolation": kind}] for kind in ("bilinear", "bicubic")],
)
test_pipeline = _base_.test_pipeline
test_pipeline[1].scale = 248

global_batch_size = 512
auto_scale_lr = dict(base_batch_size=512)
train_dataloader = dict(batch_size=64, sampler=dict(type="DefaultSampler"), dataset=dict(pipeline=train_pipeline))
val_dataloader = test_dataloader = dict(dataset=dict(pipeline=test_pipeline))
train_cfg = dict(max_epochs=310)
optim_wrapper = dict(optimizer=dict(lr=5e-4), paramwise_cfg=dict(custom_keys=dict(cls_token=dict(decay_mult=0.0))))
param_scheduler = [dict(type="mmcyclemlp.engine.WarmupCosineLR", warmup=5, warmup_lr=1e-6, eta_min=1e-5, cooldown=10)]
custom_hooks = [dict(type="EMAHook", momentum=4e-5, priority="ABOVE_NORMAL")]
default_hooks = dict(checkpoint=dict(save_best="accuracy/top1"))

# Our commands fit the values above to the run. Whatever you set below, or in another file, stays as you set it.
recipe = dict(name="T2T-ViT on ImageNet", max_epochs=310)
