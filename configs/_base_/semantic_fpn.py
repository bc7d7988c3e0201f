# Table 8: PVT's recipe.
_base_ = "ade20k.py"

model = dict(
    type="EncoderDecoder",
    data_preprocessor=_base_.data_preprocessor,
    backbone=dict(type="mmcyclemlp.CycleMLP", arch="b2", out_indices=(0, 1, 2, 3)),
    neck=dict(type="FPN", in_channels=[64, 128, 320, 512], out_channels=256, num_outs=4),
    decode_head=dict(
        type="FPNHead",
        num_classes=150,
        in_channels=[256] * 4,
        in_index=[0, 1, 2, 3],
        feature_strides=[4, 8, 16, 32],
        channels=128,
        norm_cfg=dict(type="SyncBN"),
    ),
    test_cfg=dict(mode="whole"),
)

# PVT stretches test images to a multiple of 32, which is worth 0.2 to 0.4 mIoU.
stretch = dict(type="ResizeToMultiple", size_divisor=32)
test_pipeline = _base_.test_pipeline
test_pipeline.insert(2, stretch)
val_dataloader = test_dataloader = dict(dataset=dict(pipeline=test_pipeline))
tta_pipeline = _base_.tta_pipeline
tta_pipeline[1].transforms.insert(1, [stretch])

global_batch_size = 32
auto_scale_lr = dict(base_batch_size=32)
train_dataloader = dict(batch_size=4)
train_cfg = dict(type="IterBasedTrainLoop", max_iters=40_000, val_interval=4000)
optim_wrapper = dict(type="OptimWrapper", optimizer=dict(type="AdamW", lr=2e-4, weight_decay=1e-4, fused=True))
param_scheduler = [dict(type="PolyLR", power=0.9, eta_min=0.0, by_epoch=False)]

# Our commands fit the values above to the run. Whatever you set below, or in another file, stays as you set it.
recipe = dict(name="Semantic FPN 40k", max_iters=40_000)
