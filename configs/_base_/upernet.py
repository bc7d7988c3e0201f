# Table 9: Swin's recipe. The paper's mIoU is that of `--tta`.
_base_ = "ade20k.py"

head = dict(num_classes=150, norm_cfg=dict(type="SyncBN"))
model = dict(
    type="EncoderDecoder",
    data_preprocessor=_base_.data_preprocessor,
    backbone=dict(
        type="mmcyclemlp.CycleMLP",
        arch="tiny",
        out_indices=(0, 1, 2, 3),
        drop_path_rate=0.3,
        init_cfg=dict(type="Pretrained", checkpoint=None),
    ),
    decode_head=dict(
        type="UPerHead",
        in_channels=[96, 192, 384, 768],
        in_index=[0, 1, 2, 3],
        channels=512,
        pool_scales=(1, 2, 3, 6),
        **head,
    ),
    auxiliary_head=dict(
        type="FCNHead",
        in_channels=384,
        in_index=2,
        channels=256,
        num_convs=1,
        concat_input=False,
        loss_decode=dict(type="CrossEntropyLoss", loss_weight=0.4),
        **head,
    ),
    test_cfg=dict(mode="whole"),
)
del head

global_batch_size = 16
auto_scale_lr = dict(base_batch_size=16)
train_dataloader = dict(batch_size=2)
train_cfg = dict(type="IterBasedTrainLoop", max_iters=160_000, val_interval=16_000)
optim_wrapper = dict(
    type="OptimWrapper",
    constructor="mmcyclemlp.engine.GroupedConstructor",
    optimizer=dict(type="AdamW", lr=6e-5, weight_decay=0.01, fused=True),
    paramwise_cfg=dict(norm_decay_mult=0.0),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=1e-6, by_epoch=False, end=1500),
    dict(type="PolyLR", power=1.0, eta_min=0.0, by_epoch=False, begin=1500),
]

# Our commands fit the values above to the run. Whatever you set below, or in another file, stays as you set it.
recipe = dict(name="UperNet 160k", max_iters=160_000)
