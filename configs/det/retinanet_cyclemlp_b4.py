_base_ = "../_base_/retinanet.py"

weights = "https://github.com/ShoufaChen/CycleMLP/releases/download/v0.1/CycleMLP_B4.pth"
model = dict(backbone=dict(arch="b4", init_cfg=dict(type="Pretrained", checkpoint=weights)))
