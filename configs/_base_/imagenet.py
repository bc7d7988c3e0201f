# CycleMLP's ImageNet-1K recipe.
_base_ = ["mmpretrain::_base_/datasets/imagenet_bs64_swin_224.py", "mmpretrain::_base_/default_runtime.py"]

model = dict(
    type="ImageClassifier",
    backbone=dict(type="mmcyclemlp.CycleMLP", arch="b2", drop_path_rate=0.1),
    neck=dict(type="GlobalAveragePooling"),
    head=dict(
        type="LinearClsHead",
        num_classes=1000,
        in_channels=512,
        loss=dict(type="LabelSmoothLoss", label_smooth_val=0.1, mode="original"),
        init_cfg=dict(type="TruncNormal", layer="Linear", std=0.02),
    ),
    train_cfg=dict(augments=[dict(type="Mixup", alpha=0.8), dict(type="CutMix", alpha=1.0)]),
)

global_batch_size = 1024
auto_scale_lr = dict(base_batch_size=1024)
train_dataloader = dict(batch_size=128, drop_last=True, sampler=dict(type="RepeatAugSampler"))
train_cfg = dict(by_epoch=True, max_epochs=300, val_interval=1)
val_cfg = dict()
test_cfg = dict()
optim_wrapper = dict(
    type="mmcyclemlp.engine.AmpOptimWrapper",
    constructor="mmcyclemlp.engine.GroupedConstructor",
    optimizer=dict(type="AdamW", lr=1e-3, weight_decay=0.05, fused=True),
    paramwise_cfg=dict(flat_decay_mult=0.0),
)
param_scheduler = [dict(type="mmcyclemlp.engine.WarmupCosineLR", warmup=5, warmup_lr=1e-6, eta_min=1e-5, lag=1)]
default_hooks = dict(checkpoint=dict(max_keep_ckpts=3), strict_load=dict(type="mmcyclemlp.engine.StrictLoadHook"))

# Our commands fit the values above to the run. Whatever you set below, or in another file, stays as you set it.
recipe = dict(name="CycleMLP on ImageNet", max_epochs=300)
