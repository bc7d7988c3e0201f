_base_ = "../_base_/mask_rcnn.py"

weights = "https://github.com/ShoufaChen/CycleMLP/releases/download/v0.1/CycleMLP_B1.pth"
model = dict(backbone=dict(arch="b1", init_cfg=dict(type="Pretrained", checkpoint=weights)))
