_base_ = "../_base_/retinanet.py"

weights = "https://github.com/ShoufaChen/CycleMLP/releases/download/v0.1/CycleMLP_B5.pth"
model = dict(
    backbone=dict(arch="b5", init_cfg=dict(type="Pretrained", checkpoint=weights)),
    neck=dict(in_channels=[192, 384, 768]),
)
