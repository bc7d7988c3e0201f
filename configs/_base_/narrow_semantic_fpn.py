# Semantic FPN on a narrow CycleMLP, sized for 128-pixel shapes and two CPU cores.
_base_ = "semantic_fpn.py"

model = dict(
    data_preprocessor=dict(size=(128, 128)),
    backbone=dict(arch=dict(_delete_=True, depths=(1, 1, 2, 1), channels=(24, 48, 64, 96))),
    neck=dict(in_channels=[24, 48, 64, 96], out_channels=32),
    decode_head=dict(in_channels=[32] * 4, channels=32),
)

load, resize = dict(type="LoadImageFromFile"), dict(type="Resize", scale=(128, 128))
labels, pack = dict(type="LoadAnnotations"), dict(type="PackSegInputs")
global_batch_size = 8
auto_scale_lr = dict(base_batch_size=8)
train_dataloader = dict(
    batch_size=8,
    num_workers=0,
    dataset=dict(pipeline=[load, labels, resize, dict(type="RandomFlip", prob=0.5), pack]),
)
val_dataloader = test_dataloader = dict(num_workers=0, dataset=dict(pipeline=[load, resize, labels, pack]))

train_cfg = dict(max_iters=700, val_interval=700)
optim_wrapper = dict(optimizer=dict(lr=3e-3))
default_hooks = dict(logger=dict(interval=100), checkpoint=dict(max_keep_ckpts=1))

# Our commands fit the values above to the run. Whatever you set below, or in another file, stays as you set it.
recipe = dict(name="narrow Semantic FPN", max_iters=700)
