# Ours, not the paper's: T2T-ViT was published for classification only.
_base_ = "../_base_/upernet.py"

weights = "https://github.com/yitu-opensource/T2T-ViT/releases/download/main/81.5_T2T_ViT_14.pth.tar"
model = dict(
    backbone=dict(
        type="mmcyclemlp.T2TViT",
        arch="14",
        out_type="featmap",
        out_indices=(3, 6, 10, 13),
        drop_path_rate=0.1,
        init_cfg=dict(checkpoint=weights),
    ),
    neck=dict(type="MultiLevelNeck", in_channels=[384] * 4, out_channels=384, scales=[4, 2, 1, 0.5]),
    decode_head=dict(in_channels=[384] * 4),
)
optim_wrapper = dict(paramwise_cfg=dict(custom_keys=dict(cls_token=dict(decay_mult=0.0))))
