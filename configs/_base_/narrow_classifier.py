# The nano classifier, with a short, fixed run for the demo's 64-pixel shapes.
_base_ = "nano_classifier.py"

resize = [dict(type="LoadImageFromFile"), dict(type="Resize", scale=(64, 64))]
shift = [dict(type="RandomCrop", crop_size=64, padding=6, padding_mode="edge"), dict(type="RandomFlip", prob=0.5)]
train_dataloader = dict(num_workers=0, dataset=dict(pipeline=[*resize, *shift, dict(type="PackInputs")]))
val_dataloader = test_dataloader = dict(num_workers=0, dataset=dict(pipeline=[*resize, dict(type="PackInputs")]))

train_cfg = dict(max_epochs=12, val_interval=6)
default_hooks = dict(checkpoint=dict(interval=1))

# Our commands fit the values above to the run. Whatever you set below, or in another file, stays as you set it.
recipe = dict(name="narrow classifier", max_epochs=12, from_data=None)
