_base_ = "../_base_/mask_rcnn_3x.py"

model = dict(
    backbone=dict(arch="tiny", drop_path_rate=0.2, init_cfg=dict(type="Pretrained", checkpoint=None)),
    neck=dict(in_channels=[96, 192, 384, 768]),
)
