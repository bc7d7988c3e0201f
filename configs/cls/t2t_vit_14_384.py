_base_ = "t2t_vit_14.py"

model = dict(backbone=dict(img_size=384))

train_pipeline = _base_.train_pipeline
train_pipeline[1].transforms = [[{**crop[0], "scale": 384}] for crop in train_pipeline[1].transforms]
test_pipeline = _base_.test_pipeline
test_pipeline[1].scale = 426
test_pipeline[2].crop_size = 384
train_dataloader = dict(batch_size=32, dataset=dict(pipeline=train_pipeline))
val_dataloader = test_dataloader = dict(dataset=dict(pipeline=test_pipeline))
