_base_ = "../_base_/semantic_fpn.py"

weights = "https://github.com/ShoufaChen/CycleMLP/releases/download/v0.1/CycleMLP_B5.pth"
model = dict(
    backbone=dict(arch="b5", init_cfg=dict(type="Pretrained", checkpoint=weights)),
    neck=dict(in_channels=[96, 192, 384, 768]),
)
