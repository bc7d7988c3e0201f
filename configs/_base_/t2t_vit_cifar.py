# T2T-ViT's transfer to CIFAR-10.
_base_ = ["mmpretrain::_base_/datasets/cifar10_bs16.py", "mmpretrain::_base_/default_runtime.py"]

model = dict(
    type="ImageClassifier",
    backbone=dict(type="mmcyclemlp.T2TViT", arch="14", drop_path_rate=0.1),
    head=dict(type="LinearClsHead", num_classes=10, in_channels=384),
)

enlarge = dict(type="Resize", scale=(224, 224))
train_pipeline = [
    enlarge,
    dict(type="RandomCrop", crop_size=224, padding=28),
    dict(type="RandomFlip", prob=0.5),
    dict(type="PackInputs"),
]
test_pipeline = [enlarge, dict(type="PackInputs")]

global_batch_size = 64
auto_scale_lr = dict(base_batch_size=64)
train_dataloader = dict(batch_size=64, dataset=dict(pipeline=train_pipeline))
val_dataloader = test_dataloader = dict(batch_size=64, dataset=dict(pipeline=test_pipeline))
train_cfg = dict(by_epoch=True, max_epochs=60, val_interval=1)
val_cfg = dict()
test_cfg = dict()
# The appendix's rate is the head's. The class token and the last norm do not move.
rates = {"backbone": 0.01, "backbone.cls_token": 0.0, "backbone.out_norms": 0.0}
optim_wrapper = dict(
    type="OptimWrapper",
    constructor="mmcyclemlp.engine.GroupedConstructor",
    optimizer=dict(type="SGD", lr=0.05, momentum=0.9, weight_decay=5e-4),
    paramwise_cfg=dict(custom_keys={name: dict(lr_mult=rate) for name, rate in rates.items()}),
)
del rates
param_scheduler = [dict(type="mmcyclemlp.engine.WarmupCosineLR", warmup=0, warmup_lr=0.0, eta_min=2e-4)]
default_hooks = dict(
    checkpoint=dict(max_keep_ckpts=3, save_best="accuracy/top1"),
    strict_load=dict(type="mmcyclemlp.engine.StrictLoadHook"),
)

# Our commands fit the values above to the run. Whatever you set below, or in another file, stays as you set it.
recipe = dict(name="T2T-ViT on CIFAR", max_epochs=60)
