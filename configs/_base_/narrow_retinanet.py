# The nano RetinaNet, with a short, fixed run for the demo's 128-pixel shapes.
_base_ = "nano_retinanet.py"

# The shapes are many and varied, so they need no more augmentation than a flip.
train_pipeline = [step for step in _base_.train_pipeline if step.type not in ("RandomAffine", "YOLOXHSVRandomAug")]
train_pipeline[2].scale = (128, 128)
test_pipeline = _base_.test_pipeline
test_pipeline[1].scale = (128, 128)
train_dataloader = dict(num_workers=0, dataset=dict(pipeline=train_pipeline))
val_dataloader = test_dataloader = dict(num_workers=0, dataset=dict(pipeline=test_pipeline))

train_cfg = dict(max_epochs=2, val_interval=1)
default_hooks = dict(logger=dict(interval=100), checkpoint=dict(interval=1))

# Our commands fit the values above to the run. Whatever you set below, or in another file, stays as you set it.
recipe = dict(name="narrow RetinaNet", max_epochs=2, from_data=None)
