_base_ = "../_base_/retinanet.py"

weights = "https://github.com/ShoufaChen/CycleMLP/releases/download/v0.1/CycleMLP_B2.pth"
model = dict(backbone=dict(arch="b2", init_cfg=dict(type="Pretrained", checkpoint=weights)))
