# The nano Semantic FPN, with a short, fixed run for the demo's 128-pixel shapes.
_base_ = "nano_semantic_fpn.py"

model = dict(data_preprocessor=dict(size=(128, 128)))

load, resize = dict(type="LoadImageFromFile"), dict(type="Resize", scale=(128, 128))
labels, pack = dict(type="LoadAnnotations"), dict(type="PackSegInputs")
train_dataloader = dict(
    num_workers=0,
    dataset=dict(pipeline=[load, labels, resize, dict(type="RandomFlip", prob=0.5), pack]),
)
val_dataloader = test_dataloader = dict(num_workers=0, dataset=dict(pipeline=[load, resize, labels, pack]))

train_cfg = dict(max_iters=500, val_interval=500)
param_scheduler = [dict(type="PolyLR", power=0.9, eta_min=0.0, by_epoch=False)]
default_hooks = dict(logger=dict(interval=100))

# Our commands fit the values above to the run. Whatever you set below, or in another file, stays as you set it.
recipe = dict(name="narrow Semantic FPN", max_iters=500, from_data=None)
